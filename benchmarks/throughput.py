"""Images per second through a ResNet-18 at 112 × 112, from JPEG files, beside the usual recipe.

    python benchmarks/throughput.py PHOTOS

PHOTOS has a subfolder of square JPEG files for each identity, and some thousands in all. The recipe
is torchvision's ImageFolder with its best number of workers, float32, and pytorch-metric-learning.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import timm
import torch
from pytorch_metric_learning import losses, samplers
from timing import figure, header, row
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import tercet
from tercet.cli.allocator import reusing_memory

SECONDS, SIDE, WARM_UP = 6, 112, 2


def rate(loader, step):
    for done, batch in enumerate(loader, 1 - WARM_UP):
        step(*batch)
        if done == 0:
            start = time.perf_counter()
        elif done > 0 and time.perf_counter() > start + SECONDS:
            break
    return done * 64 / (time.perf_counter() - start)


def recipe(photos, training):
    network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).train(training)
    optimizer, loss_of = (
        torch.optim.AdamW(network.parameters(), 1e-4),
        losses.TripletMarginLoss(0.2),
    )
    varied = [transforms.RandomResizedCrop(SIDE, (0.7, 1)), transforms.RandomHorizontalFlip()]
    steps = [*(varied if training else [transforms.Resize((SIDE, SIDE))]), transforms.ToTensor()]
    data = datasets.ImageFolder(
        photos, transforms.Compose([*steps, transforms.Normalize(0.45, 0.23)])
    )
    sampler = samplers.MPerClassSampler(data.targets, 4, 64)
    batches = {"batch_sampler": sampler} if training else {"batch_size": 64}

    def learn(images, labels):
        optimizer.zero_grad()
        loss_of(network(images), labels).backward()
        optimizer.step()

    step = learn if training else torch.inference_mode()(lambda images, _: network(images))
    return max(rate(DataLoader(data, num_workers=n, **batches), step) for n in range(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    photos = parser.parse_args().photos
    logging.getLogger("tercet").setLevel("WARNING")
    peers = recipe(photos, training=True), recipe(photos, training=False)
    header("network", "train", "recipe", "lead", "`embed`", "recipe", "lead")
    whole, cut = {"last_stage": True, "frozen_stem": False}, {"recipe": "reid"}
    for name, settings in ("whole", whole), ("cut", cut), ("two views", cut | {"views": 2}):
        with tempfile.TemporaryDirectory() as scratch, reusing_memory():  # as the commands do
            run = tercet.train(photos, Path(scratch, "m"), minutes=0.4, held_out=0.01, **settings)
            start = time.perf_counter()
            found = tercet.Embedder.load(run.model).embed_data(photos)
            ours = run.samples / run.seconds, len(found.data) / (time.perf_counter() - start)
        cells = [
            (figure(a), figure(b), f"{figure(a / b)}×") for a, b in zip(ours, peers, strict=True)
        ]
        row(f"{name}, {run.config.recipe}", *cells[0], *cells[1])


if __name__ == "__main__":
    main()
