"""The arguments that commands share, and options made from dataclasses of settings."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

from tercet.cli.allocator import collecting_rarely, reusing_memory
from tercet.cli.output import show_error
from tercet.data.reading import FACE_HELP
from tercet.errors import TercetError
from tercet.faces.face import Choice
from tercet.processes import together
from tercet.progress import printable
from tercet.settings import Numbers

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A folder with a subfolder for each identity, a table of path and label, or a pack.",
    ),
]
GalleryFile = Annotated[
    str, typer.Argument(metavar="GALLERY", help="The gallery's file, or a postgresql:// URL.")
]
MODEL_HELP = (
    "faces, photos, pixels, timm:NAME[@SIZE], a model folder, or its hub id as OWNER/NAME[@COMMIT]."
)
ModelName = Annotated[str, typer.Option("--model", metavar="MODEL", help=MODEL_HELP)]
ModelFolder = Annotated[
    str, typer.Option("--out", metavar="DIR", help="The model folder to write.")
]
FaceChoice = Annotated[Choice, typer.Option("--face", help=FACE_HELP)]
FalseAccepts = Annotated[
    float,
    typer.Option(
        help="The share of strangers who may be given a name. 1 names the nearest, always."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")]

_AS_TYPED: dict[Any, Any] = {
    Sequence[int]: list[int],
    Sequence[float]: list[float],
    Numbers: str | None,
}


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


def typed(context: typer.Context, *settings: Any) -> dict[str, Any]:
    """Only those of the settings that the command line gave."""
    given = {name: value for each in settings for name, value in vars(each).items()}
    sources = {name: context.get_parameter_source(name) for name in given}
    return {name: given[name] for name, how in sources.items() if how and how.name != "DEFAULT"}


def shared(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that runs a network on many images. Under torchrun, all processes share it."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        with collecting_rarely(), reusing_memory(), together() as group:
            try:
                with redirect_stdout(None if group.rank else sys.stdout):
                    command(**given)
            except TercetError as error:
                group.once(message := printable(str(error)), lambda: show_error(message))
                raise typer.Exit(2) from error

    return run


def _option(field: dataclasses.Field[Any], panel: str) -> inspect.Parameter:
    kind = _AS_TYPED.get(field.type, field.type)
    option = typer.Option(
        help=field.metadata["help"], rich_help_panel=field.metadata["panel"] or panel
    )
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=field.default,
        annotation=Annotated[kind, option],
    )
