"""The whole job on drawn symbols, through the ordinary commands."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from tercet.cli.output import show
from tercet.outputs import numbered, require_writable

TRAINING, UNSEEN, IMAGES = 400, 30, 12
ENROLLED, VISITORS = 20, 6


def demo(
    out: Annotated[
        str, typer.Option(metavar="DIR", help="Where to work. If it is taken, a number is added.")
    ] = "tercet-demo",
    minutes: Annotated[float, typer.Option(help="Time for training.")] = 0.5,
) -> None:
    """Draw made-up symbols, then train, evaluate, enrol and identify. It downloads nothing."""
    from tercet.cli.app import app
    from tercet.data.symbols import draw_symbols

    def run(why: str, *words: object) -> None:
        arguments = [str(word) for word in words]
        show(f"\n# {why}\n$ tercet {shlex.join(arguments)}")
        app(arguments, prog_name="tercet", standalone_mode=False)

    root = next(
        path
        for path in numbered(Path(out if Path(out).name else "tercet-demo"))
        if not (path.is_file() or any(path.glob("*")))
    )
    require_writable(root)
    symbols, unseen, known, visitors = (
        root / name for name in ("symbols", "unseen", "known", "visitors")
    )
    model, gallery = root / "model", root / "gallery.db"

    show(
        f"Drawing {TRAINING} made-up symbols into {symbols}, and {UNSEEN} others into {unseen}, "
        f"{IMAGES} times each."
    )
    draw_symbols(symbols, range(TRAINING), IMAGES)
    new = draw_symbols(unseen, range(TRAINING, TRAINING + UNSEEN), IMAGES)
    known.mkdir()
    visitors.mkdir()
    for folder in new[:ENROLLED]:
        shutil.copyfile(folder / "01.png", known / f"{folder.name}.png")
    for folder in new[:VISITORS]:
        shutil.copyfile(folder / "02.png", visitors / f"is-{folder.name}.png")
    for number, folder in enumerate(new[-VISITORS // 2 :], 1):
        shutil.copyfile(folder / "02.png", visitors / f"stranger-{number}.png")

    run(
        "Train on a folder that has one subfolder for each identity.",
        "train",
        symbols,
        "--out",
        model,
        "--preset",
        "glyphs",
        "--minutes",
        minutes,
    )
    run(
        "Does it beat raw pixels on symbols that it has never seen?",
        "evaluate",
        unseen,
        "--model",
        "pixels",
        "--model",
        model,
    )
    run(
        f"Enrol {ENROLLED} of those symbols from one image each.",
        "enroll",
        gallery,
        known,
        "--model",
        model,
    )
    run(
        "Identify other drawings of them, and of symbols that were never enrolled.",
        "identify",
        gallery,
        visitors,
    )
    show(
        "\nRun the same commands on a folder of your own. For photos, leave out --preset and "
        "--minutes."
    )
