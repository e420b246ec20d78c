"""The program: its commands in the order of use, and what an error looks like."""

import io
import sys

import typer

import tercet
from tercet.cli import demo, galleries, models
from tercet.errors import TercetError
from tercet.progress import printable

app = typer.Typer(
    name="tercet",
    help="From a folder of photos to a recogniser that you can trust. Try: tercet demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo, models.check, models.train, models.evaluate, models.calibrate, models.embed,
    galleries.enroll, galleries.identify, models.verify, models.cluster, models.import_,
    models.info,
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
        print(printable(str(error)), file=sys.stderr)
        sys.exit(2)
