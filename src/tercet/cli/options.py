"""The arguments that commands share, and options made from dataclasses of settings."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from tercet.data.reading import FACE_HELP
from tercet.faces.face import Choice

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A folder with a subfolder for each identity, or a table of path and label.",
    ),
]
GalleryFile = Annotated[str, typer.Argument(metavar="GALLERY", help="The gallery's file.")]
MODEL_HELP = "A model folder, the hub id of one, timm:NAME, faces or pixels."
ModelName = Annotated[str, typer.Option("--model", metavar="MODEL", help=MODEL_HELP)]
ModelFolder = Annotated[
    str, typer.Option("--out", metavar="DIR", help="The model folder to write.")
]
FaceChoice = Annotated[Choice, typer.Option("--face", help=FACE_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")]

_REPEATED: dict[Any, Any] = {Sequence[int]: list[int], Sequence[float]: list[float]}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter that is a dataclass into one option for each of its fields."""
    signature = inspect.signature(command)
    kinds: dict[str, Any] = {
        name: each.annotation
        for name, each in signature.parameters.items()
        if dataclasses.is_dataclass(each.annotation)
    }

    @functools.wraps(command)
    def gather(**given: Any) -> None:
        for name, kind in kinds.items():
            given[name] = kind(
                **{field.name: given.pop(field.name) for field in dataclasses.fields(kind)}
            )
        command(**given)

    parameters = [each for name, each in signature.parameters.items() if name not in kinds]
    parameters += [
        _option(field, name.capitalize())
        for name, kind in kinds.items()
        for field in dataclasses.fields(kind)
    ]
    gather.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    gather.__annotations__ = {each.name: each.annotation for each in parameters}
    return gather


def _option(field: "dataclasses.Field[Any]", panel: str) -> inspect.Parameter:
    kind = _REPEATED.get(field.type, field.type)
    option = typer.Option(help=field.metadata["help"], rich_help_panel=panel)
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=field.default,
        annotation=Annotated[kind, option],
    )
