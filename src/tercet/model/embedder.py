"""The object that turns images into vectors."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from typing import Literal, Self, get_args

import numpy as np

from tercet.data.batches import BATCH, in_batches
from tercet.data.collecting import Found, collect
from tercet.data.images import ImageLike, as_sources
from tercet.data.reading import Data, Reading, read_data
from tercet.errors import ArgumentError, ImageError, require_choice, require_rate
from tercet.faces.face import Box, Choice
from tercet.model.card import model_card
from tercet.model.embedded import Embedded
from tercet.model.folder import (
    CARD,
    Architecture,
    ModelConfig,
    Seen,
    keep_previous,
    require_free_folder,
    write_description,
)
from tercet.model.preprocessing import Floats, Pixels, Preprocessing
from tercet.model.runners import (
    Function,
    FunctionRunner,
    OnnxRunner,
    Runner,
    has_torch_network,
    unit_length,
)
from tercet.model.sources import FUNCTION, open_model
from tercet.model.thresholds import (
    FACE_EXPONENT,
    FAR,
    OTHER_EXPONENT,
    Calibration,
    Threshold,
    claim_threshold,
)
from tercet.outputs import PathLike, replacing
from tercet.processes import current_group
from tercet.progress import say

# From so many input pixels on, a faster engine repays the seconds that loading PyTorch takes.
BULK = 2048 * 112 * 112


@dataclass(frozen=True)
class Verdict:
    """`same` and `threshold` are None if nothing supports a threshold, and `advice` says so.

    `other_faces` counts, for each photo, the faces that were passed over.
    """

    same: bool | None
    distance: float
    threshold: float | None
    threshold_source: str | None
    estimated: bool
    other_faces: tuple[int, ...]
    advice: str | None

    @classmethod
    def of(
        cls, distance: float, limit: Threshold | None, others: tuple[int, ...], advice: str
    ) -> Self:
        """`advice` is only given if there is no `limit`."""
        if limit is None:
            return cls(None, distance, None, None, False, others, advice)
        same = distance <= limit.value
        return cls(same, distance, limit.value, limit.source, limit.estimated, others, None)


@dataclass(frozen=True)
class Sample:
    """A crop's vector, and what else is known of it."""

    vector: Floats
    digest: int
    box: Box | None
    others: int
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
    def load(cls, model: PathLike | Self, function: Function | None = None) -> Self:
        """Load "faces", "photos", "pixels", "timm:NAME", a model folder, or the hub id of one.

        "timm:NAME@224" sets the input's size. A hub id is "owner/name" or "owner/name@revision",
        and its `location` names the commit. A folder that `calibrate` wrote for a function needs
        that `function` again.
        """
        return cls(*open_model(model, function)) if isinstance(model, str | os.PathLike) else model

    @classmethod
    def from_function(
        cls,
        function: Function,
        name: str,
        size: int | tuple[int, int],
        faces: bool = False,
        margin: float = 0.0,
    ) -> Self:
        """Use a function from (N, height, width, 3) uint8 RGB crops to (N, d) rows.

        A gallery knows it by `name`, so change that whenever its vectors change. With `faces`, the
        crops are aligned faces, with `margin` of their usual width added on each side.
        """
        height, width = (size, size) if isinstance(size, int) else size
        crop, runner = Preprocessing(height, width, False, faces, margin), FunctionRunner(function)
        dimension = runner(np.full((1, *crop.shape), 128, np.uint8)).shape[1]
        name = FUNCTION + name
        return cls(
            name,
            ModelConfig(
                Architecture(name, dimension), crop, name, "a Python function", "not stated"
            ),
            runner,
        )

    @property
    def dimension(self) -> int:
        return self.config.architecture.dimension

    @cached_property
    def prior(self) -> Calibration | None:
        """What is known of strangers' distances before a gallery has been seen."""
        if self.calibration or not (published := self.config.published_threshold):
            return self.calibration
        return Calibration.published(published, self.usual_exponent)

    @property
    def usual_exponent(self) -> float:
        return FACE_EXPONENT if self.config.preprocessing.faces else OTHER_EXPONENT

    @property
    def calibration_advice(self) -> str:
        return (
            "With a folder of labelled images that it was not trained on, run: "
            f"tercet calibrate DATA --model {self.location} --out calibrated"
        )

    def embed(self, images: ImageLike | Iterable[ImageLike], face: Choice = "subject") -> Floats:
        """One unit row for each path, PIL image or array. If one cannot be used, it raises."""
        rows = [sample.vector for sample in self.samples_or_raise(as_sources(images), face)]
        return np.array(rows, np.float32).reshape(-1, self.dimension)

    def embed_data(
        self, data: Data, reading: Reading | None = None, *, device: str | None = None,
        exact: bool = False,
    ) -> Embedded:  # fmt: skip
        """Embed a folder, a table or a pack. Images that cannot be used are left out, and listed.

        Many images go through a timm backbone in PyTorch, on a GPU or in bfloat16 where that is
        faster, unless they must be `exact`. A `device` such as "cuda" runs any network there, or
        is refused, and "cpu" keeps it off the GPU.
        """
        listed = read_data(data, reading, flat="unlabelled")
        model = replace(self, runner=self._runner_for(len(listed), device, exact))

        def find(paths: Sequence[str]) -> Iterator[Found]:
            for found in model.samples(paths, listed.face):
                yield found if isinstance(found, ImageError) else (found[0].vector, found[0].digest)

        kept, rows, digests = collect(
            listed, find, (self.dimension,), np.float32, "Embedding", current_group()
        )
        return Embedded(
            kept, rows, digests, np.isin(digests, self.seen.training), self.config.fingerprint
        )

    def _runner_for(self, images: int, device: str | None, exact: bool) -> Runner:
        pixels = images * self.config.preprocessing.height * self.config.preprocessing.width
        bulk = pixels >= BULK and self.config.architecture.backbone.startswith("timm:")
        moved = device not in (None, "cpu")
        in_torch = has_torch_network(self.config, self.runner) and find_spec("torch")
        if in_torch and (moved or (bulk and not exact)):
            from tercet.model.restoring import fastest_runner

            return fastest_runner(self.config, self.runner, device, exact)
        if not (device and moved):
            return self.runner
        if isinstance(self.runner, OnnxRunner):
            return replace(self.runner, device=device)
        raise ArgumentError(
            f"{self.location} has no network to run on {device}. Leave --device out."
        )

    def verify(
        self, first: ImageLike, second: ImageLike, far: float = FAR, face: Choice = "subject"
    ) -> Verdict:
        """Do two images show one identity? `far` is the share of other pairs that may pass."""
        require_rate("--far", far)
        a, b = self.samples_or_raise([first, second], face)
        distance, others = float(np.square(a.vector - b.vector).sum()), (a.others, b.others)
        advice = f"Nothing supports a threshold for this model. {self.calibration_advice}"
        return Verdict.of(distance, claim_threshold(self.prior, far), others, advice)

    def samples(
        self, images: Sequence[ImageLike], face: Choice | Literal["all"], pictures: bool = False
    ) -> Iterator[list[Sample] | ImageError]:
        """Each image's samples, or the error that it met, in order and in bounded memory."""
        preprocessing = self.config.preprocessing
        if preprocessing.faces:
            preprocessing.load_detector()  # once, before the threads want it
        for batch in in_batches(lambda source: preprocessing.crops(source, face, pictures), images):
            pixels = [crop.pixels for found in batch if isinstance(found, list) for crop in found]
            vectors = iter(self.embed_crops(np.stack(pixels)) if pixels else ())
            for found in batch:
                if isinstance(found, ImageError):
                    yield found
                else:
                    yield [
                        Sample(next(vectors), crop.digest, crop.box, crop.others, crop.picture)
                        for crop in found
                    ]

    def samples_or_raise(
        self, images: Sequence[ImageLike], face: Choice, pictures: bool = False
    ) -> Iterator[Sample]:
        require_choice("face", face, get_args(Choice))
        for found in self.samples(images, face, pictures):
            if isinstance(found, ImageError):
                raise found
            yield found[0]

    def embed_crops(self, crops: Pixels) -> Floats:
        batches = [self.runner(crops[i : i + BATCH]) for i in range(0, len(crops), BATCH)]
        return unit_length(np.concatenate(batches), self.location)

    def save(self, target: PathLike, overwrite: bool = False) -> None:
        """Write the model folder. A different model that it replaces is kept beside it."""
        files = self.runner.files() | {CARD: model_card(self.config, self.calibration).encode()}
        require_free_folder(target, overwrite)
        with replacing(target, shared=True) as folder:
            folder.mkdir()
            for name, content in files.items():
                (folder / name).write_bytes(content)
            write_description(folder, self.config, self.calibration, self.seen)
            kept = keep_previous(target, self.config)
        if kept:
            say(f"The model that was in {target} is kept in {kept}, for galleries made with it.")


Model = PathLike | Embedder
