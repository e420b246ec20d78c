"""The program: its commands in the order of use, and what an error looks like."""

import io
import os
import sys
import time
from typing import NoReturn

import typer

import tercet
from tercet.cli import datasets, demo, galleries, models
from tercet.errors import TercetError
from tercet.progress import printable

LEFT_OUT_FOR_SERVING = ("torch", "timm", "safetensors", "matplotlib", "jinja2")
PATIENCE_SECONDS = 10

app = typer.Typer(
    name="tercet",
    help="From a folder of photos to a recogniser that you can trust. Try: tercet demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo, datasets.check, models.train, models.evaluate, models.calibrate, models.embed,
    galleries.enroll, galleries.identify, models.verify, galleries.serve, models.cluster,
    models.import_, datasets.pack, models.info,
):  # fmt: skip
    app.command(command.__name__.rstrip("_"))(command)
app.add_typer(galleries.manage, name="gallery")


@app.callback(invoke_without_command=True)
def _version(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(f"tercet {tercet.__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="tercet")
    except TercetError as error:
        _refuse(str(error))
    except ModuleNotFoundError as error:
        if error.name not in LEFT_OUT_FOR_SERVING:
            raise
        _refuse(f"This needs {error.name}. In a clone of tercet, run: pip install .")


def _refuse(message: str) -> NoReturn:
    # If the first process has met the same error, torchrun ends the others before they repeat it.
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK") != "0":
        time.sleep(PATIENCE_SECONDS)
    print(printable(message), file=sys.stderr)
    sys.exit(2)
