"""Which model a gallery belongs to, and where to find it again."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote_to_bytes

from tercet.errors import TercetError
from tercet.model.embedder import Embedder
from tercet.model.folder import previous_folder
from tercet.outputs import PathLike, plain, recover

_ESCAPED = "escaped:"  # marks a path that is not UTF-8, which no database takes as text


@dataclass(frozen=True)
class Binding:
    """A model's folder is also kept relative to the gallery's, so that both can move.

    `calibration` is a hash of the one that the model had when it was bound.
    """

    fingerprint: str
    dimension: int
    location: str
    relative_location: str | None
    calibration: str | None

    @classmethod
    def of(cls, model: Embedder, folder: Path | None) -> Self:
        if parts := plain(model.calibration):  # a part that it lacks may be new in this version
            parts = {name: each for name, each in parts.items() if each is not None}
        calibration = hashlib.sha256(json.dumps(parts).encode()).hexdigest()
        location = _as_text(model.location)
        return cls(model.config.fingerprint, model.dimension, location, None, calibration).moved(
            None, folder
        )

    def moved(self, old: Path | None, new: Path | None) -> Self:
        """For a gallery in another folder, or on a server, which has none."""
        location, relative = _as_path(self.location), None
        if (beside := self._beside(old)) and beside.is_dir():
            location = str(beside)
        if new and Path(location).is_absolute():
            with suppress(ValueError):  # on another drive
                relative = _as_text(Path(os.path.relpath(location, new)).as_posix())
        return replace(self, location=_as_text(location), relative_location=relative)

    def find(self, gallery: PathLike, folder: Path | None) -> Embedder:
        """The model, even if training has since put another in its place."""
        location = _as_path(self.location)
        if not Path(location).is_absolute():
            return self.require(Embedder.load(location), gallery)
        failure = TercetError(
            f"The model of {gallery} is no longer at {location}. If it has moved, run: "
            f"tercet gallery adopt {gallery} --model FOLDER"
            if folder
            else f"The model of {gallery} is at {location}, which this machine lacks. Name its "
            "copy of that folder with --model."
        )
        places = list(dict.fromkeys(filter(None, [self._beside(folder), Path(location)])))
        for place in places + [previous_folder(each, self.fingerprint) for each in places]:
            recover(place)
            try:
                if place.is_dir():
                    return self.require(Embedder.load(place), gallery)
            except TercetError as error:
                failure = error
        raise failure

    def fits(self, model: Embedder) -> bool:
        return (model.config.fingerprint, model.dimension) == (self.fingerprint, self.dimension)

    def has_other_calibration(self, other: Binding) -> bool:
        """A folder that was calibrated in its place is still the gallery's own."""
        elsewhere = other.location != self.location and (
            not self.relative_location or other.relative_location != self.relative_location
        )
        return elsewhere and self.calibration not in (None, other.calibration)

    def require(self, model: Embedder, gallery: PathLike) -> Embedder:
        if not self.fits(model):
            raise TercetError(
                f"{gallery} was made with a different model than the one in {model.location}, and "
                "vectors from two models cannot be compared. Without --model, a gallery uses its "
                "own. To move it to this one, run: "
                f"tercet gallery rebuild {gallery} --model {model.location}"
            )
        return model

    def _beside(self, folder: Path | None) -> Path | None:
        if not (folder and self.relative_location):
            return None
        return (folder / _as_path(self.relative_location)).resolve()


def _as_text(path: str) -> str:
    plain_text = path == path.encode(errors="replace").decode()
    return path if plain_text else _ESCAPED + quote(os.fsencode(path))


def _as_path(text: str) -> str:
    escaped = text.removeprefix(_ESCAPED)
    return text if escaped == text else os.fsdecode(unquote_to_bytes(escaped))
