"""Which model a gallery belongs to, and where to find it again."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tercet.errors import TercetError
from tercet.model.embedder import Embedder
from tercet.outputs import PathLike


@dataclass(frozen=True)
class Binding:
    """A model's folder is also kept relative to the gallery's, so that both can move."""

    fingerprint: str
    dimension: int
    location: str
    relative_location: str | None

    @classmethod
    def of(cls, model: Embedder, folder: Path | None) -> Self:
        return cls(model.config.fingerprint, model.dimension, model.location, None).moved(
            None, folder
        )

    def moved(self, old: Path | None, new: Path | None) -> Self:
        """For a gallery in another folder, or on a server, which has none."""
        location, relative = self.location, None
        if old and self.relative_location and (old / self.relative_location).is_dir():
            location = str((old / self.relative_location).resolve())
        if new and Path(location).is_absolute():
            with suppress(ValueError):  # on another drive
                relative = Path(os.path.relpath(location, new)).as_posix()
        return replace(self, location=location, relative_location=relative)

    def find(self, gallery: PathLike, folder: Path | None) -> Embedder:
        if (
            folder is None
            and Path(self.location).is_absolute()
            and not Path(self.location).is_dir()
        ):
            raise TercetError(
                f"The model of {gallery} is at {self.location}, which this machine lacks. Name "
                "its copy of that folder with --model."
            )
        if folder is None or self.relative_location is None:
            return self.require(Embedder.load(self.location), gallery)
        failure = TercetError(
            f"The model of {gallery} is no longer at {self.location}. If it has moved, run: "
            f"tercet gallery adopt {gallery} --model FOLDER"
        )
        for place in dict.fromkeys(
            [(folder / self.relative_location).resolve(), Path(self.location)]
        ):
            try:
                if place.is_dir():
                    return self.require(Embedder.load(place), gallery)
            except TercetError as error:
                failure = error
        raise failure

    def require(self, model: Embedder, gallery: PathLike) -> Embedder:
        if (model.config.fingerprint, model.dimension) != (self.fingerprint, self.dimension):
            raise TercetError(
                f"{gallery} was made with a different model than the one in {model.location}, and "
                "vectors from two models cannot be compared. Without --model, a gallery uses its "
                "own. To move it to this one, run: "
                f"tercet gallery rebuild {gallery} --model {model.location}"
            )
        return model
