"""The object that turns images into vectors."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from tercet.data.dataset import Skipped
from tercet.data.images import ImageLike
from tercet.data.preprocessing import BATCH, Floats, Pixels, Preprocessing, digest, in_batches
from tercet.data.reading import Data, Reading, read_data
from tercet.errors import ImageError, TercetError, require_rate
from tercet.model.embedded import Embedded
from tercet.model.folder import (
    CARD,
    FILES,
    Architecture,
    ModelConfig,
    Seen,
    read_description,
    require_free_folder,
    write_description,
)
from tercet.model.runners import OnnxRunner, PixelRunner, Runner
from tercet.model.thresholds import FAR, Calibration, verification_threshold
from tercet.outputs import PathLike, replacing
from tercet.progress import track

PIXELS = ModelConfig(
    Architecture("pixels", 1024), Preprocessing(32, 32, grey=True), "pixels", "MIT"
)
Copier = Callable[[Image.Image], bytes]


@dataclass(frozen=True)
class Verdict:
    """`same` and `threshold` are None if the model has no calibration, and `advice` says so."""

    same: bool | None
    distance: float
    threshold: float | None
    estimated: bool
    advice: str | None


@dataclass(frozen=True)
class Sample:
    """One image's vector and digest, and a small copy of it if that was asked for."""

    vector: Floats
    digest: int
    picture: bytes | None


@dataclass(frozen=True, eq=False)
class Embedder:
    """A model, ready to run. `location` is what `load` takes to find it again."""

    location: str
    config: ModelConfig = field(repr=False)
    runner: Runner = field(repr=False)
    calibration: Calibration | None = field(default=None, repr=False)
    seen: Seen = field(default_factory=Seen, repr=False)

    @classmethod
    def load(cls, model: "PathLike | Self") -> Self:
        """Load a model folder, the hub id of one, "timm:NAME" or "pixels"."""
        if not isinstance(model, str | os.PathLike):
            return model
        name = os.fspath(model)
        if model == "pixels":
            return cls(name, PIXELS, PixelRunner())
        if name.startswith("timm:"):
            from tercet.model.networks import TorchRunner, timm_network

            network = timm_network(name)
            return cls(name, network.describe(), TorchRunner(network))
        local = Path(name).is_dir()
        folder = Path(name).resolve() if local else _download(model)
        config, calibration, seen = read_description(folder)
        runner = PixelRunner() if config.architecture.backbone == "pixels" else OnnxRunner(folder)
        return cls(str(folder) if local else name, config, runner, calibration, seen)

    @property
    def dimension(self) -> int:
        return self.config.architecture.dimension

    def embed(self, images: ImageLike | Iterable[ImageLike]) -> Floats:
        """One unit row for each path, PIL image or array. If one is unreadable, it raises."""
        sources = as_sources(images)
        rows = np.empty((len(sources), self.dimension), np.float32)
        for i, sample in enumerate(self.samples(sources)):
            if isinstance(sample, ImageError):
                raise sample
            rows[i] = sample.vector
        return rows

    def embed_data(self, data: Data, reading: Reading | None = None) -> Embedded:
        """Embed a folder or a table. Unreadable images are left out, and listed in the result."""
        listed = read_data(data, reading, flat="unlabelled")
        rows = np.empty((len(listed), self.dimension), np.float32)
        digests, unreadable = np.empty(len(listed), np.int64), dict[int, Skipped]()
        for i, sample in enumerate(track(self.samples(listed.paths), len(listed), "Embedding")):
            if isinstance(sample, ImageError):
                unreadable[i] = Skipped(sample.path, sample.reason)
            else:
                rows[i - len(unreadable)], digests[i - len(unreadable)] = (
                    sample.vector,
                    sample.digest,
                )
        kept = listed.without(unreadable)
        rows, digests = rows[: len(kept)], digests[: len(kept)]
        return Embedded(
            kept, rows, digests, np.isin(digests, self.seen.training), self.config.fingerprint
        )

    def verify(self, first: ImageLike, second: ImageLike, far: float = FAR) -> Verdict:
        """Do two images show one identity? `far` is the share of other pairs that may pass."""
        require_rate("--far", far)
        a, b = self.embed([first, second])
        distance = float(np.square(a - b).sum())
        threshold = verification_threshold(self.calibration, far)
        if threshold is None:
            advice = f"Nothing supports a threshold for this model. {self.calibration_advice}"
            return Verdict(None, distance, None, False, advice)
        return Verdict(
            distance <= threshold.value, distance, threshold.value, threshold.estimated, None
        )

    @property
    def calibration_advice(self) -> str:
        return (
            "With a folder of labelled images that it was not trained on, run: "
            f"tercet calibrate DATA --model {self.location} --out calibrated"
        )

    def samples(
        self, images: Sequence[ImageLike], copier: Copier | None = None
    ) -> Iterator[Sample | ImageError]:
        """Each image's sample, or the error that it met, in order and in bounded memory."""
        preprocessing = self.config.preprocessing

        def prepare(source: ImageLike) -> tuple[Pixels, int, bytes | None]:
            image = preprocessing.read(source)
            crop = preprocessing.fit(image)
            return crop, digest(crop), copier(image) if copier else None

        for batch in in_batches(prepare, images):
            crops = [each[0] for each in batch if not isinstance(each, ImageError)]
            vectors = iter(self.embed_crops(np.stack(crops)) if crops else ())
            for each in batch:
                yield each if isinstance(each, ImageError) else Sample(next(vectors), *each[1:])

    def embed_crops(self, crops: Pixels) -> Floats:
        rows = np.concatenate(
            [self.runner(crops[i : i + BATCH]) for i in range(0, len(crops), BATCH)]
        )
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        if not np.isfinite(lengths).all():
            raise TercetError(
                f"The model {self.location} gives NaN or infinity, so its weights are broken."
            )
        rows[lengths[:, 0] == 0] = (
            self.dimension**-0.5
        )  # a zero row has no direction, so it is given one
        return rows / np.where(lengths > 0, lengths, 1)  # type: ignore[no-any-return]

    def save(self, target: PathLike, card: str, overwrite: bool = False) -> None:
        """Write the model folder, with `card` as its README."""
        require_free_folder(target, overwrite)
        with replacing(target) as folder:
            folder.mkdir()
            self.runner.save(folder)
            write_description(folder, self.config, self.calibration, self.seen)
            (folder / CARD).write_text(card, encoding="utf-8")


Model = PathLike | Embedder


def as_sources(images: ImageLike | Iterable[ImageLike]) -> Sequence[ImageLike]:
    """A list of images, from one or from many. An array is many only if it is 4-D or of paths."""
    single_array = getattr(images, "ndim", 4) in (2, 3)
    if single_array or isinstance(images, str | bytes | os.PathLike | Image.Image):
        return [images]  # type: ignore[list-item]
    return list(images)


def _download(model: PathLike) -> Path:
    name = os.fspath(model)
    # A mistyped local path is not sent to the hub.
    if (
        not (isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))
        or Path(name).parent.exists()
    ):
        raise TercetError(
            f"There is no model folder at {name}. A model is a folder that tercet wrote, the hub "
            "id of one, timm:NAME or pixels."
        )
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(FILES)))
    except Exception as error:  # the hub's client and its HTTP library each have their own
        raise TercetError(
            f"There is no model folder at {name}, and huggingface.co gave none by that id "
            f"({type(error).__name__}). Check the name, or download its files into a folder."
        ) from error
