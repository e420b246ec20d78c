"""The model `photos` beside timm's eager float32 network, from the same JPEG files.

    python benchmarks/photos_speed.py PHOTOS
    python benchmarks/photos_speed.py --fine-tune SET --minutes 6

PHOTOS has a subfolder for each identity, and about a thousand files. With --fine-tune, the whole
backbone is trained with pytorch-metric-learning on SET/fit instead, and scored on SET/held.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import timm
import torch
from PIL import Image
from pytorch_metric_learning import losses, samplers
from timing import figure, header, race, row
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import tercet
from tercet.cli.allocator import reusing_memory
from tercet.model.networks import bfloat16_is_faster
from tercet.model.photos import BACKBONE, SIZE

AS_TENSOR = [
    transforms.Resize((SIZE, SIZE)),
    transforms.ToTensor(),
    transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
]
PEER_IMAGES = 192


def recognition(photos, peer):
    data = datasets.ImageFolder(photos, prepare := transforms.Compose(AS_TENSOR))
    paths, model = [path for path, _ in data.samples], tercet.Embedder.load("photos")

    def peer_rate(size):
        start = time.perf_counter()
        for images, _ in islice(DataLoader(data, size), PEER_IMAGES // size):
            peer(images)
        return PEER_IMAGES / (time.perf_counter() - start)

    theirs, start = max(map(peer_rate, (4, 32))), time.perf_counter()
    with reusing_memory():  # as the commands do
        model.embed_data(photos)
    ours = len(paths) / (time.perf_counter() - start)
    header("work", "tercet", "timm", "lead")
    row("`embed`, images a second", figure(ours), figure(theirs), f"{figure(ours / theirs)}×")

    with tempfile.TemporaryDirectory() as scratch:
        gallery = tercet.Gallery(file := Path(scratch, "things.db"), model)
        for path in paths[:: len(paths) // 20]:
            gallery.enroll(Path(path).parent.name, path)
        times = race(
            {
                "ours": lambda: gallery.identify(paths[1]),
                "theirs": lambda: peer(prepare(Image.open(paths[1]).convert("RGB"))[None]),
            },
            seconds=3,
        )
        ours, theirs = (1000 * each for each in times.values())
        row("A warm `identify`, ms", figure(ours), figure(theirs), f"{figure(theirs / ours)}×")
        command = [sys.executable, "-m", "tercet", "identify", file, paths[1]]
        cold = race({"": lambda: subprocess.run(command, capture_output=True)}, seconds=3)[""]
        row("A cold `tercet identify`, ms", figure(1000 * cold), "", "")


def fine_tuning(folder, peer, minutes):
    data = datasets.ImageFolder(folder / "fit", transforms.Compose(AS_TENSOR))
    batches = iter(
        DataLoader(data, batch_sampler=samplers.MPerClassSampler(data.targets, 4, 32, 9999))
    )
    optimizer, loss = torch.optim.AdamW(peer.train().parameters()), losses.TripletMarginLoss(0.2)
    precision = torch.autocast("cpu", torch.bfloat16, bfloat16_is_faster(torch.device("cpu")))
    start, samples = time.perf_counter(), 0
    while (progress := (time.perf_counter() - start) / 60 / minutes) < 1:
        images, labels = next(batches)
        optimizer.param_groups[0]["lr"] = 2e-5 * min(0.1 + 10 * progress, 1 - progress)
        optimizer.zero_grad()
        with precision:
            embeddings = peer(images)
        loss(embeddings.float(), labels).backward()
        optimizer.step()
        samples += len(labels)
    held = datasets.ImageFolder(folder / "held", transforms.Compose(AS_TENSOR))
    with torch.inference_mode(), precision:
        found = torch.cat([peer.eval()(images) for images, _ in DataLoader(held, 4)])
    scores = tercet.evaluate_embeddings(found.float().numpy(), held.targets)
    header("minutes", "samples", "recall@1", "mAP")
    row(f"{minutes:g}", f"{samples:,}", f"{scores.recall_at_1:.1%}", f"{scores.map:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="?")
    parser.add_argument("--fine-tune", type=Path)
    parser.add_argument("--minutes", type=float, default=6)
    options = parser.parse_args()
    peer = timm.create_model(BACKBONE, pretrained=True, img_size=SIZE).eval()
    if options.fine_tune:
        fine_tuning(options.fine_tune, peer, options.minutes)
    else:
        with torch.inference_mode():
            recognition(options.photos, peer)


if __name__ == "__main__":
    main()
