"""Commands that inspect and prepare data."""

from typing import TYPE_CHECKING, Annotated

import typer

import tercet
from tercet.cli.options import (
    MODEL_HELP,
    Data,
    Json,
    Overwrite,
    shared,
    with_settings,
)
from tercet.cli.output import counted, name_skipped, show, show_json, show_rows
from tercet.data.reading import Reading
from tercet.errors import TercetError
from tercet.outputs import require_free
from tercet.progress import say

if TYPE_CHECKING:
    from tercet.evaluation.check import Checked

SUSPECTS_SHOWN = SETS_SHOWN = 10


@with_settings
def check(
    data: Data,
    model: Annotated[
        str | None, typer.Option(help=f"Also find wrong labels and look-alikes. {MODEL_HELP}")
    ] = None,
    report: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="With --model, write their pictures.")
    ] = None,
    *,
    reading: Reading,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Is this data fit to train on? Count its images, and find unreadable files and duplicates."""
    if report:
        if not model:
            raise TercetError("--report shows what a model makes of the labels, so give --model.")
        require_free(report, overwrite)
    result = tercet.check(data, reading, model=model)
    if report:
        tercet.write_suspects(result, report, overwrite)
        say(f"Wrote {report}.")
    if json:
        return show_json(result)
    sizes = result.images_per_identity
    show(f"{counted(result.images, 'image')} of {counted(result.identities, 'identity')}.")
    if result.identities:
        spread = ", ".join(f"{name} {size:g}" for name, size in sizes.items())
        show(f"Images of each: {spread}.")
    if result.single_image_identities:
        show(
            "With one image, and so only of use as negatives: "
            f"{counted(result.single_image_identities, 'identity')}."
        )
    findings = {
        "Skipped": [f"{each.path}: {each.reason}" for each in result.skipped],
        "Copies of one picture": [", ".join(paths) for paths in result.duplicates],
        "Of those, under different labels": [", ".join(paths) for paths in result.conflicts],
        "Of those, in different parts of the split": [
            ", ".join(paths) for paths in result.across_splits
        ],
    }
    for title, lines in findings.items():
        if lines:
            show("\n  ".join([f"{title} ({len(lines):,}):", *lines]))
    if result.near_duplicates:
        _show_near_duplicates(result)
    if model:
        _show_suspects(result)
    return show(
        result.obstacle or ("Nothing here stops training." if model else "It is fit to train on.")
    )


def _show_near_duplicates(result: Checked) -> None:
    sets = sorted(result.near_duplicates, key=len, reverse=True)
    show(
        f"Near-duplicates, such as frames of a video or resized copies: {sum(map(len, sets)):,} "
        f"images in {counted(len(sets), 'set')}."
    )
    for paths in sets[:SETS_SHOWN]:
        show(f"  {', '.join(paths[:2])}" + f" and {len(paths) - 2:,} more" * (len(paths) > 2))
    if len(sets) > SETS_SHOWN:
        show("  --json lists them all.")
    show(
        "They do not count as matches of each other, so train would use "
        f"{result.distinct_images:,} of the {result.images:,} images."
    )


def _show_suspects(result: Checked) -> None:
    from tercet.report.suspects import judge_labels, suspected

    judgement, (wrong, alike) = judge_labels(result), suspected(result)
    show(f"\n{judgement.headline} {judgement.evidence}")
    if wrong:
        show("\nThe lead is how much nearer an image is to the other identity than to its own:")
        show_rows(
            ["lead", "image", "label", "looks like"],
            [[f"{e.lead:.2f}", e.path, e.label, e.looks_like] for e in wrong[:SUSPECTS_SHOWN]],
        )
    if alike:
        show("\nOne identity under two names has a separation near 0:")
        show_rows(
            ["separation", "identity", "identity"],
            [[f"{each.separation:.2f}", *each.identities] for each in alike[:SUSPECTS_SHOWN]],
        )
    if wrong or alike:
        show("\n--json lists them all, and --report FILE.html shows their pictures.")
    show("")


@with_settings
@shared
def pack(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA", help="A folder, a table, or Parquet files with an image and a label."
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The pack to write.")],
    *,
    reading: Reading,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Copy many images into a few large files, which every command takes as DATA."""
    result = tercet.pack(data, out, reading=reading, overwrite=overwrite)
    name_skipped(result.skipped)
    if json:
        return show_json(result)
    reused = f" An earlier run had finished {result.reused:,}." if result.reused else ""
    return show(
        f"Packed {counted(result.images, 'image')} of {counted(result.identities, 'identity')} "
        f"into {out}, in {counted(result.shards, 'shard')}.{reused}"
    )
