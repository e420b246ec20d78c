"""tercet's sampler and loss in a plain PyTorch loop."""

import tempfile

import torch
from lab import options, panels, save
from torch import nn
from torchvision import datasets, transforms

import tercet

torch.manual_seed(0)
with tempfile.TemporaryDirectory() as scratch:
    tercet.draw_symbols(scratch, range(60 if options.small else 400), 8)
    grey = transforms.Compose(
        [transforms.Grayscale(), transforms.Resize(32), transforms.ToTensor()]
    )
    data = list(datasets.ImageFolder(scratch, grey))
training, (images, labels) = data[:-160], torch.utils.data.default_collate(data[-160:])

sampler = tercet.PKSampler([label for _, label in training], identities=32, images=4)
loader = torch.utils.data.DataLoader(training, batch_sampler=sampler)
network = nn.Sequential(
    nn.Conv2d(1, 32, 5, 2), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 64, 3, 2),
    nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten(), nn.Linear(256, 64),
)  # fmt: skip
loss_of = tercet.TripletLoss(margin=0.2, mining="semihard", normalize=True)
optimizer, scores = torch.optim.AdamW(network.parameters(), 2e-3), []

for epoch in range(2 if options.small else 8):
    for batch, batch_labels in loader:
        optimizer.zero_grad()
        loss_of(network.train()(batch), batch_labels).backward()
        optimizer.step()
    scores.append(tercet.evaluate_embeddings(network.eval()(images), labels).map)
    print(f"epoch {epoch + 1}: mAP {scores[-1]:.1%} on 20 new identities")

axes = panels(1)
axes.plot(range(1, len(scores) + 1), scores)
axes.set(xlabel="epoch", ylabel="mAP on new identities", ylim=(0, 1))
save()
