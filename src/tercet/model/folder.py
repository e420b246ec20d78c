"""The model folder. Nothing in it is code or a pickle, and it holds none of the user's images."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tercet.data.preprocessing import Preprocessing
from tercet.errors import TercetError
from tercet.labels import Codes
from tercet.model.thresholds import Calibration, Tail
from tercet.outputs import PathLike, plain, require_writable

FORMAT = 1
CONFIG, CALIBRATION, SEEN, CARD = "config.json", "calibration.json", "seen.npz", "README.md"
ONNX, WEIGHTS = "model.onnx", "model.safetensors"
FILES = (CONFIG, CALIBRATION, SEEN, CARD, ONNX, WEIGHTS)


@dataclass(frozen=True)
class Architecture:
    """`backbone` is "pixels", "glyphs" or "timm:NAME"."""

    backbone: str
    dimension: int


@dataclass(frozen=True)
class ModelConfig:
    """`weights` is a hash that names them. `protocol` says how they were trained."""

    architecture: Architecture
    preprocessing: Preprocessing
    weights: str
    licence: str
    protocol: dict[str, Any] | None = None

    @property
    def fingerprint(self) -> str:
        """Equal for models that give the same vectors, whatever their calibrations."""
        crop = self.preprocessing
        identity = f"{self.weights} {crop.height} {crop.width} {crop.grey}"
        return hashlib.sha256(identity.encode()).hexdigest()


@dataclass(frozen=True)
class Seen:
    """Digests of the images that set the weights and the thresholds, to keep scores honest."""

    training: Codes = field(default_factory=lambda: np.zeros(0, np.int64))
    calibration: Codes = field(default_factory=lambda: np.zeros(0, np.int64))


def require_free_folder(target: PathLike, overwrite: bool) -> None:
    """Refuse to replace anything but an empty folder or, if asked to, a model and nothing else."""
    folder = Path(target)
    if folder.exists() and not folder.is_dir():
        raise TercetError(f"{target} is a file. Name a folder for the model.")
    names = (
        sorted(each.name for each in folder.iterdir() if each.name != ".DS_Store")
        if folder.exists()
        else []
    )
    if names and (
        foreign := [
            name for name in names if name not in FILES or CARD not in names or SEEN not in names
        ]
    ):
        raise TercetError(
            f"{target} holds {foreign[0]}, which is no part of a model. Choose another folder."
        )
    if names and not overwrite:
        raise TercetError(
            f"{target} holds a model already. Choose another folder, or pass --overwrite."
        )
    if folder.resolve() == Path.cwd():
        raise TercetError(
            "The model cannot take the place of the current folder. Name one inside it."
        )
    require_writable(target)


def write_description(
    folder: Path, config: ModelConfig, calibration: Calibration | None, seen: Seen
) -> None:
    """Complete a folder that has its weights."""
    checksum = _sha256(folder / ONNX) if (folder / ONNX).exists() else None
    _write_json(folder / CONFIG, {"format": FORMAT, **plain(config), "onnx_sha256": checksum})
    if calibration:
        _write_json(folder / CALIBRATION, plain(calibration))
    np.savez(
        folder / SEEN, training=np.unique(seen.training), calibration=np.unique(seen.calibration)
    )


def read_description(folder: Path) -> tuple[ModelConfig, Calibration | None, Seen]:
    file = folder / CONFIG
    if not file.is_file():
        raise TercetError(f"{folder} is not a tercet model: it has no {CONFIG}.")
    try:
        stored = json.loads(file.read_bytes())
        if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
            raise TercetError(f"{folder} is not a tercet model: its {CONFIG} is another program's.")
        if stored["format"] > FORMAT:
            raise TercetError(
                f"{folder} has model format {stored['format']}, which is newer than this tercet "
                f"reads ({FORMAT}). Upgrade tercet."
            )
        config = ModelConfig(
            Architecture(**stored["architecture"]),
            Preprocessing(**stored["preprocessing"]),
            *(stored[name] for name in ("weights", "licence", "protocol")),
        )
        checksum = stored["onnx_sha256"]
        file = folder / ONNX
        if config.architecture.backbone != "pixels" and _sha256(file) != checksum:
            raise ValueError("its checksum is wrong")
        file, calibration = folder / CALIBRATION, None
        if file.exists():
            stored = json.loads(file.read_bytes())
            calibration = Calibration(**{**stored, "tail": Tail(**stored["tail"])})
        file = folder / SEEN
        with np.load(file) as digests:
            return config, calibration, Seen(digests["training"], digests["calibration"])
    except TercetError:
        raise
    except Exception as error:  # a damaged file can fail in any way
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise TercetError(
            f"{file} is missing or damaged ({reason}). Copy the model again."
        ) from error


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
