"""The program: its commands in the order of use, and what an error looks like."""

import errno
import io
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import typer

import tercet
from tercet.cli import clustering, datasets, demo, galleries, managing, measuring, models, reviewing
from tercet.cli.output import show, show_error
from tercet.errors import TercetError

LEFT_OUT_FOR_SERVING = ("torch", "timm", "safetensors", "matplotlib", "jinja2")
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    name="tercet",
    help="From a folder of photos to a recogniser that you can trust. Try: tercet demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo, datasets.check, models.train, measuring.evaluate, measuring.calibrate, models.embed,
    galleries.enroll, galleries.identify, reviewing.review, measuring.verify, galleries.serve,
    clustering.cluster, models.import_, datasets.pack, models.info,
):  # fmt: skip
    app.command(command.__name__.rstrip("_"))(command)
app.add_typer(managing.manage, name="gallery")


@app.callback(invoke_without_command=True)
def _version(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        show(f"tercet {tercet.__version__}")
        raise typer.Exit


def run(arguments: list[str] | None) -> None:
    for stream in ("stdout", "stderr"):  # a closed one's number would go to the next file opened
        if getattr(sys, stream) is None:
            setattr(sys, stream, Path(os.devnull).open("w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="tercet")
    except TercetError as error:
        _refuse(str(error))
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        with suppress(OSError):  # or Python would try the rest again as it exits
            sys.stdout.close()
        _refuse(
            f"Cannot write {error.filename or 'the output'}: {error.strerror}. Make room on its "
            "disk, or send it elsewhere."
        )
    except ModuleNotFoundError as error:
        if error.name not in LEFT_OUT_FOR_SERVING:
            raise
        _refuse(f"This needs {error.name}. In a clone of tercet, run: pip install .")


def _refuse(message: str) -> NoReturn:
    show_error(message)
    sys.exit(2)
