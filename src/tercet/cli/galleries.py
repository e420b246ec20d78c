"""Commands that enrol, identify and serve."""

from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tercet
from tercet.cli.options import MODEL_HELP, FalseAccepts, GalleryFile, Json, Overwrite, with_settings
from tercet.cli.output import (
    MOST_NAMED,
    counted,
    name_skipped,
    show,
    show_json,
    show_json_rows,
    show_rows,
)
from tercet.data.answers import UNCHECKED
from tercet.data.dataset import Unnamed
from tercet.data.folders import list_images
from tercet.data.reading import Reading, read_enrolments
from tercet.data.references import unboxed
from tercet.errors import ImageError, TercetError
from tercet.gallery.totals import Totals
from tercet.model.thresholds import FALSE_ACCEPTS
from tercet.outputs import require_free
from tercet.progress import say
from tercet.server.config import Serving

if TYPE_CHECKING:
    from tercet.gallery.matching import Match

FirstModel = Annotated[str | None, typer.Option(help=f"{MODEL_HELP} Only a new gallery needs it.")]
KeepImages = Annotated[
    bool | None,
    typer.Option(
        help="Store a small copy of each image, to browse and for a new model. A gallery starts by "
        "doing so, and remembers your choice."
    ),
]


@with_settings
def enroll(
    gallery: GalleryFile,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="DATA | IMAGE...",
            help="A folder of identities' folders or of files such as Ana.jpg, a table, or images.",
        ),
    ],
    name: Annotated[
        str | None, typer.Option(help="The one identity that all the images show.")
    ] = None,
    model: FirstModel = None,
    keep_images: KeepImages = None,
    *,
    reading: Reading,
    json: Json = False,
) -> None:
    """Add identities to a gallery. One image of each is enough."""
    from tercet.gallery.gallery import open_or_start

    with open_or_start(gallery, model, keep_images, create=False) as opened:
        result = opened.enroll_data(read_enrolments(sources, name, reading))
    name_skipped([each for each in result.skipped if not isinstance(each, Unnamed)])
    if guesses := sum(each.reason == UNCHECKED for each in result.skipped):
        say(
            f"Left out {counted(guesses, 'name')} that identify only guessed. To confirm one, "
            "change its status to confirmed. For all, pass --guesses."
        )
    for each in result.notices[:MOST_NAMED]:
        say(f"{each.path}: {each.notice}.")
    if (more := len(result.notices) - MOST_NAMED) > 0:
        say(f"There are {more:,} more notices. See --json, or: tercet gallery audit {gallery}")
    if result.advice:
        say(result.advice)
    if json:
        return show_json(result)
    already = (
        f" {result.already_enrolled:,} more were there already." if result.already_enrolled else ""
    )
    blank = f" Skipped {counted(result.blank, 'row')} left blank." * bool(result.blank)
    return show(
        f"Enrolled {counted(result.enrolled, 'image')} of {counted(result.identities, 'identity')} "
        f"in {gallery}.{already}{blank}"
    )


def identify(
    gallery: GalleryFile,
    images: Annotated[
        list[str], typer.Argument(metavar="IMAGE...", help="Images, or folders or tables of them.")
    ],
    false_accepts: FalseAccepts = FALSE_ACCEPTS,
    model: Annotated[
        str | None, typer.Option(help="The gallery's model, if it is somewhere else for now.")
    ] = None,
    annotate: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also write copies with the names drawn on.")
    ] = None,
    table: Annotated[
        str | None,
        typer.Option(metavar="FILE.csv", help="Also write the answers, to correct and then enrol."),
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Who is in each image, if anyone? A face model answers for every face."""
    if table:
        require_free(table, overwrite)
    opened, paths = tercet.Gallery(gallery, model, create=False), list_images(images)
    if annotate:  # the copies from an earlier run may lie among the photos
        out = Path(annotate).resolve()
        paths = [path for path in paths if Path(path).resolve().parent != out] or paths
    answers = opened.identify_each(paths, false_accepts)
    first, sources, unreadable = next(answers), dict[str | None, None](), list[ImageError]()
    totals, kept = Totals(), list["Match | ImageError"]()

    def noted() -> Iterator[Match | ImageError]:
        for _, same_image in groupby(chain([first], answers), lambda each: each.path):
            own = list(same_image)
            matches = [each for each in own if not isinstance(each, ImageError)]
            unreadable.extend(each for each in own if type(each) is ImageError)
            totals.count(matches)
            sources.update(dict.fromkeys(map(_source, matches)))
            for copy in tercet.annotate(matches, annotate) if annotate else []:
                say(f"Drew {matches[0].path} as {copy}.")
            kept.extend(own if table else ())
            yield from own

    if json:
        show_json_rows(
            {"path": each.path, "error": each.reason} if isinstance(each, ImageError) else each
            for each in noted()
        )
    else:
        faces = opened.model.config.preprocessing.faces
        boxes = ["face" if faces else "box"] * (faces or any(unboxed(each)[1] for each in paths))
        header = ["image", *boxes, "identity", "distance", "threshold", "chance", ""]
        show_rows(header, ([e.path, *[_box(e)] * len(boxes), *_cells(e)] for e in noted()))
    if len(unreadable) == len(paths):
        raise TercetError(
            "None of the images can be read. " * (len(paths) > 1) + str(unreadable[0])
        )
    for line in filter(None, [*sources, str(totals), totals.advice(gallery)]):
        say(line)
    if table:
        tercet.write_answers(kept, table, overwrite)
        say(f"Wrote {table}. Correct its identity column, and run: tercet enroll {gallery} {table}")


@with_settings
def serve(
    gallery: GalleryFile,
    model: FirstModel = None,
    keep_images: KeepImages = None,
    *,
    serving: Serving,
) -> None:
    """Serve a gallery: an HTTP API, and a page for people."""
    serve = tercet.serve  # if its extra is missing, no gallery is made
    from tercet.gallery.gallery import open_or_start

    serve(open_or_start(gallery, model, keep_images, create=True), serving)


def _source(match: Match) -> str | None:
    if match.threshold is None:
        return match.advice
    estimated = ". It is an estimate, as there are too few identities to test so small a rate on"
    return f"The threshold is from the {match.threshold_source}{estimated * match.estimated}."


def _box(match: Match | ImageError) -> str:
    box = None if isinstance(match, ImageError) else match.box
    return "{2}×{3} at {0},{1}".format(*box) if box else ""


def _cells(match: Match | ImageError) -> list[str]:
    if isinstance(match, ImageError):
        return ["", "", "", "", f"skipped: {match.reason}"]
    names = [each.identity for each in match.candidates]
    note = {"named": "", "doubtful": f"perhaps {names[0]}", "unknown": f"nearest: {names[0]}"}
    answer = match.identity or match.status
    if match.identity in ("unknown", "doubtful"):
        answer = f'"{answer}"'
    if match.threshold is None or match.chance is None:
        nearest = (f"{each.identity} ({each.distance:#.3g})" for each in match.candidates)
        return [answer, f"{match.distance:#.3g}", "none", "", f"candidates: {', '.join(nearest)}"]
    return [
        answer,
        f"{match.distance:#.3g}",
        f"{match.threshold:#.3g}",
        "<0.01%" if match.chance < 1e-4 else f"{match.chance:.{2 if match.chance < 0.1 else 0}%}",
        f"near tie between {names[0]} and {names[1]}" if match.near_tie else note[match.status],
    ]
