"""GlyphLab: a whole experiment on 360 noisy bars, in three orientations, two views a scene."""

import logging
import tempfile
from pathlib import Path

import numpy as np
from lab import GREEN, RED, options, panels, save
from PIL import Image

import tercet

SIDE, SCENES, CLASSES = 24, 180, {"level": 0, "rising": 60, "falling": 120}
random, (y, x) = np.random.default_rng(0), np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
logging.getLogger("tercet").setLevel("WARNING")


def view(angle, centre, length):
    """Views of one scene differ only by a nudge and by their noise, so they must not be split."""
    dx, dy = centre + random.normal(0, 0.5, 2)
    along = (x - dx) * np.cos(angle) - (y - dy) * np.sin(angle)
    across = (x - dx) * np.sin(angle) + (y - dy) * np.cos(angle)
    bar = np.exp(-((across / 1.2) ** 2)) * (np.abs(along) < length)
    return (255 * (0.3 + 0.45 * bar + random.normal(0, 0.15, bar.shape)).clip(0, 1)).astype(
        np.uint8
    )


def pixels(data):
    return np.array([np.asarray(Image.open(path)).ravel() for path in data.paths])


with tempfile.TemporaryDirectory() as scratch:
    root, lines, shown = Path(scratch), ["path,label,group"], []
    for scene in range(SCENES):
        label, degrees = list(CLASSES.items())[scene % 3]
        layout = (
            np.radians(degrees + random.normal(0, 8)),
            random.uniform(-5, 5, 2),
            random.uniform(5, 9),
        )
        for name in (f"{scene}a.png", f"{scene}b.png"):
            shown.append(view(*layout))
            Image.fromarray(shown[-1]).save(root / name)
            lines.append(f"{name},{label},scene {scene}")
    (root / "bars.csv").write_text("\n".join(lines))

    run = tercet.train(
        root / "bars.csv", root / "model", preset="glyphs", size=SIDE, strokes=False,
        split_by="group", mining="all", reduction="mean", centres=0, margin=[0.1, 0.2, 0.5],
        samples=300 if options.small else 10_000,
    )  # fmt: skip
    test, training = run.after.query_set.data, run.after.gallery_set.data
    assert set(test.groups).isdisjoint(training.groups)
    gallery = tercet.Vectors(pixels(training), training.labels)
    raw = tercet.evaluate_embeddings(pixels(test), test.labels, gallery=gallery)

for trial in run.trials:
    print(f"margin {trial.margin}: validation mAP {trial.validation_map:.1%}")
print(
    f"Validation chose {run.config.margin}. {len(test)} test images against {len(training)} "
    "training images:"
)
examples, bars = panels(2)
for i, (name, scores, colour) in enumerate(
    [("raw pixels", raw, RED), ("trained", run.after, GREEN)]
):
    print(f"  {name:>10}: recall@1 {scores.recall_at_1:.1%}, mAP@5 {scores.map_at[5]:.1%}")
    bars.bar(
        np.arange(2) + 0.4 * i,
        [scores.recall_at_1, scores.map_at[5]],
        0.4,
        color=colour,
        label=name,
    )
print(
    f"This shows little. The test is {len(set(test.groups))} scenes, so one scene is worth "
    f"{100 / len(set(test.groups)):.1f} points. Its three classes were all trained on, so it says "
    "nothing of new identities, of strangers, or of real photos."
)
examples.imshow(
    np.block([[shown[6 * j + 2 * i + k] for j in range(2) for k in range(2)] for i in range(3)]),
    "gray",
)
examples.set(title="Two views each of six scenes", xticks=[], yticks=[])
bars.set(
    xticks=[0.2, 1.2], xticklabels=["recall@1", "mAP@5"], ylim=(0, 1.2), title="On the test scenes"
)
bars.legend(frameon=False, ncols=2, loc="upper center")
save()
