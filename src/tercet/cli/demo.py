"""The whole job on drawn symbols, through the ordinary commands."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from tercet.cli.output import show
from tercet.outputs import numbered, require_writable

TRAINING, UNSEEN, IMAGES = 400, 30, 12
ENROLLED, VISITORS, STRANGERS = 20, 8, 4


def demo(
    context: typer.Context,
    out: Annotated[
        str, typer.Option(metavar="DIR", help="Where to work. If it is taken, a number is added.")
    ] = "tercet-demo",
    minutes: Annotated[float, typer.Option(help="Time for training.")] = 0.5,
) -> None:
    """Draw made-up symbols, then train, evaluate, enrol and identify. It downloads nothing."""
    program = context.find_root().command

    def run(why: str, command: str) -> None:
        show(f"\n# {why}\n$ tercet {command}")
        sys.stdout.flush()
        if status := program(shlex.split(command), prog_name="tercet", standalone_mode=False):
            raise typer.Exit(status)

    root = next(
        path
        for path in numbered(Path(out if Path(out).name else "tercet-demo"))
        if not (path.is_file() or any(path.glob("*")))
    )
    require_writable(root)
    show(f"Drawing {TRAINING + UNSEEN} made-up symbols into {root}, {IMAGES} times each.")
    _draw(root)

    here = shlex.quote(str(root))
    run(
        "Train on a folder that has one subfolder for each identity.",
        f"train {here}/symbols --out {here}/model --preset glyphs --minutes {minutes:g}",
    )
    run(
        "Does it beat raw pixels on symbols that it has never seen?",
        f"evaluate {here}/unseen --model pixels --model {here}/model",
    )
    run(
        f"Enrol {ENROLLED} of those symbols from one image each.",
        f"enroll {here}/gallery.db {here}/known --model {here}/model",
    )
    run(
        "Identify other drawings of them, and of symbols that were never enrolled.",
        f"identify {here}/gallery.db {here}/visitors",
    )
    show("\nNow try your own folder. For photos, leave out --preset and --minutes.")


def _draw(root: Path) -> None:
    from tercet.data.symbols import draw_symbols

    draw_symbols(root / "symbols", range(TRAINING), IMAGES)
    unseen = draw_symbols(root / "unseen", range(TRAINING, TRAINING + UNSEEN), IMAGES)
    copies = {f"known/{each.name}.png": each / "01.png" for each in unseen[:ENROLLED]}
    copies |= {f"visitors/{each.name}.png": each / "02.png" for each in unseen[:VISITORS]}
    for number, each in enumerate(unseen[-STRANGERS:], 1):
        copies[f"visitors/stranger-{number}.png"] = each / "02.png"
    for name, source in copies.items():
        (root / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, root / name)
