"""The model folder. Nothing in it is code or a pickle, and it holds none of the user's images."""

import hashlib
import json
import shutil
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tercet.downloads import sha256
from tercet.errors import TercetError
from tercet.labels import Codes
from tercet.model.preprocessing import Preprocessing
from tercet.model.quality import Baseline, Usual
from tercet.model.thresholds import Calibration, Forgeries, Tail
from tercet.outputs import PathLike, plain, recover, replacing, require_writable

FORMAT = 2
CONFIG, CALIBRATION, SEEN, CARD = "config.json", "calibration.json", "seen.npz", "README.md"
ONNX, WEIGHTS, DETECTOR = "model.onnx", "model.safetensors", "detector.onnx"
BASELINE = "quality.npz"
FILES = (CONFIG, CALIBRATION, BASELINE, SEEN, CARD, ONNX, WEIGHTS, DETECTOR)
# An ONNX file is one protobuf message, of under 2 GB. This leaves room for the graph and a head.
MOST_BYTES = 2**31 - 2**25


@dataclass(frozen=True)
class Architecture:
    """`backbone` is "pixels", "glyphs", "timm:NAME", "onnx:FILE", "module:NAME" or "function:NAME".

    The `dimension` numbers are those of so many mirrored `views`, joined or `averaged`. A
    pretrained backbone may get another `pooling`, and a `projection` of that to so many numbers.
    """

    backbone: str
    dimension: int
    views: int = 1
    last_stage: bool = True
    averaged: bool = False
    pooling: str | None = None
    projection: int | None = None


@dataclass(frozen=True)
class ModelConfig:
    """`weights` is a hash that names them, and `protocol` says how they were trained.

    `published_threshold` is the squared distance that the model's publisher recommends.
    """

    architecture: Architecture
    preprocessing: Preprocessing
    weights: str
    source: str
    licence: str
    published_threshold: float | None = None
    protocol: dict[str, Any] | None = None

    @property
    def fingerprint(self) -> str:
        """Equal for models that give the same vectors, whatever their calibrations."""
        # Settings that are off are left out, so that adding one changes no stored fingerprint.
        settings = {
            name: float(value) for name, value in plain(self.preprocessing).items() if value
        }
        return hashlib.sha256(
            json.dumps([self.weights, settings], sort_keys=True).encode()
        ).hexdigest()


@dataclass(frozen=True)
class Seen:
    """Digests of the images that set the weights and the thresholds, to keep scores honest."""

    training: Codes = field(default_factory=lambda: np.zeros(0, np.int64))
    calibration: Codes = field(default_factory=lambda: np.zeros(0, np.int64))


def require_free_folder(target: PathLike, overwrite: bool) -> None:
    """Refuse to replace anything but an empty folder or, if asked to, a model and nothing else."""
    recover(folder := Path(target))
    if folder.exists() and not folder.is_dir():
        raise TercetError(f"{target} is a file. Name a folder for the model.")
    names = {each.name for each in folder.glob("*")} - {".DS_Store"}
    if foreign := names - set(FILES) if SEEN in names else names:
        raise TercetError(
            f"{target} holds {min(foreign)}, which is no part of a model. Choose another folder."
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


def previous_folder(folder: Path, fingerprint: str) -> Path:
    """Where the model with this fingerprint is kept, once another has replaced it in `folder`."""
    return folder.with_name(f"{folder.name}-previous-{fingerprint[:8]}")


def keep_previous(target: PathLike, successor: ModelConfig) -> Path | None:
    """Copy a model that is about to give way to other vectors, since galleries may depend on it."""
    folder = Path(target).resolve()
    if not (folder / CONFIG).exists():
        return None
    try:
        fingerprint = read_description(folder)[0].fingerprint
    except TercetError:  # it may be of a newer format, or its owner may be able to mend it
        fingerprint = sha256(folder / CONFIG)
    if fingerprint == successor.fingerprint:
        return None
    require_free_folder(kept := previous_folder(folder, fingerprint), overwrite=True)
    with replacing(kept, shared=True) as draft:
        shutil.copytree(folder, draft, copy_function=shutil.copyfile)
    return kept


def write_description(
    folder: Path, config: ModelConfig, calibration: Calibration | None, seen: Seen
) -> None:
    """Complete a folder that has its weights."""
    if config.preprocessing.faces:
        (folder / DETECTOR).write_bytes(config.preprocessing.detector_graph())
    checksums = {
        name: sha256(folder / name) for name in (ONNX, DETECTOR) if (folder / name).exists()
    }
    _write_json(folder / CONFIG, {"format": FORMAT, **plain(config), "sha256": checksums})
    if calibration:
        _write_json(folder / CALIBRATION, plain(calibration))
    if calibration and (found := calibration.baseline):
        decoy, damage = astuple(found.decoy), astuple(found.damage)
        np.savez(folder / BASELINE, damaged=found.damaged, decoy=decoy, damage=damage)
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
        if (version := stored.pop("format")) > FORMAT:
            raise TercetError(
                f"{folder} has model format {version}, which is newer than this tercet reads "
                f"({FORMAT}). Upgrade tercet."
            )
        checksums = stored.pop("sha256")
        architecture = Architecture(**stored.pop("architecture"))
        preprocessing = Preprocessing(**stored.pop("preprocessing"), detector=folder / DETECTOR)
        config = ModelConfig(architecture, preprocessing, **stored)
        for file in (folder / name for name in (ONNX, DETECTOR) if name in checksums):
            if sha256(file) != checksums[file.name]:
                raise ValueError("its checksum is wrong")
        file, calibration = folder / CALIBRATION, None
        if file.exists():
            calibration = _as_calibration(json.loads(file.read_bytes()))
        if calibration and (file := folder / BASELINE).exists():
            with np.load(file) as arrays:
                usual = (Usual(*arrays[name].tolist()) for name in ("decoy", "damage"))
                calibration = replace(calibration, baseline=Baseline(arrays["damaged"], *usual))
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


def _as_calibration(stored: dict[str, Any]) -> Calibration:
    stored["tail"] = Tail(**stored["tail"])
    if learned := stored.get("learned"):
        stored["learned"] = Tail(**learned)
    if forged := stored.get("forgeries"):
        tails = {int(photos): Tail(**tail) for photos, tail in forged["tails"].items()}
        stored["forgeries"] = Forgeries(**forged | {"tails": tails})
    return Calibration(**stored)


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
