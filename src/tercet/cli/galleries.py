"""Commands that enrol, identify, and manage a gallery."""

from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tercet
from tercet.cli.options import MODEL_HELP, GalleryFile, Json, ModelName, with_settings
from tercet.cli.output import counted, name_skipped, show, show_json, show_json_rows, show_rows
from tercet.data.folders import list_images
from tercet.data.reading import Reading, read_enrolments
from tercet.errors import ImageError, TercetError
from tercet.model.thresholds import FALSE_ACCEPTS
from tercet.progress import say
from tercet.server.config import Serving

if TYPE_CHECKING:
    from tercet.gallery.matching import Match

FirstModel = Annotated[str | None, typer.Option(help=f"{MODEL_HELP} Only a new gallery needs it.")]
KeepImages = Annotated[
    bool, typer.Option(help="Store a small copy of each image, to browse and for a new model.")
]

manage = typer.Typer(
    help="List, remove and rename identities, copy a gallery, or change its model.",
    no_args_is_help=True,
)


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
    keep_images: KeepImages = True,
    *,
    reading: Reading,
    json: Json = False,
) -> None:
    """Add identities to a gallery. One image of each is enough."""
    with tercet.Gallery(gallery, model, keep_images, create=False) as opened:
        result = opened.enroll_data(read_enrolments(sources, name, reading))
        if model:
            opened.adopt(opened.model)
    name_skipped(result.skipped)
    for each in result.notices:
        say(f"{each.path}: {each.notice}.")
    if json:
        return show_json(result)
    already = (
        f" {result.already_enrolled:,} more were there already." if result.already_enrolled else ""
    )
    return show(
        f"Enrolled {counted(result.enrolled, 'image')} of {counted(result.identities, 'identity')} "
        f"in {gallery}.{already}"
    )


def identify(
    gallery: GalleryFile,
    images: Annotated[
        list[str], typer.Argument(metavar="IMAGE...", help="Images, or folders of them.")
    ],
    false_accepts: Annotated[
        float, typer.Option(help="The share of strangers who may be given a name.")
    ] = FALSE_ACCEPTS,
    model: Annotated[
        str | None, typer.Option(help="The gallery's model, if it is somewhere else for now.")
    ] = None,
    annotate: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also write copies with the names drawn on.")
    ] = None,
    json: Json = False,
) -> None:
    """Who is in each image, if anyone? A face model answers for every face."""
    opened, paths = tercet.Gallery(gallery, model, create=False), list_images(images)
    if annotate:  # the copies from an earlier run may lie among the photos
        out = Path(annotate).resolve()
        paths = [path for path in paths if Path(path).resolve().parent != out] or paths
    answers = opened.identify_each(paths, false_accepts)
    first, sources, unreadable = next(answers), dict[str, None](), list[ImageError]()

    def noted() -> Iterator["Match | ImageError"]:
        for _, same_image in groupby(chain([first], answers), lambda each: each.path):
            own = list(same_image)
            matches = [each for each in own if not isinstance(each, ImageError)]
            unreadable.extend(each for each in own if type(each) is ImageError)
            sources.update(dict.fromkeys(map(_source, matches)))
            for copy in tercet.annotate(matches, annotate) if annotate else []:
                say(f"Drew {matches[0].path} as {copy}.")
            yield from own

    if json:
        show_json_rows(
            {"path": each.path, "error": each.reason} if isinstance(each, ImageError) else each
            for each in noted()
        )
    else:
        faces = opened.model.config.preprocessing.faces
        header = ["image", *["face"] * faces, "identity", "distance", "threshold", ""]
        show_rows(header, ([each.path, *[_box(each)] * faces, *_cells(each)] for each in noted()))
    if len(unreadable) == len(paths):
        raise TercetError(
            "None of the images can be read. " * (len(paths) > 1) + str(unreadable[0])
        )
    for source in sources:
        say(source)


@with_settings
def serve(
    gallery: GalleryFile,
    model: FirstModel = None,
    keep_images: KeepImages = True,
    *,
    serving: Serving,
) -> None:
    """Serve a gallery: an HTTP API, and a page for people."""
    serve = tercet.serve  # if its extra is missing, no gallery is made
    serve(tercet.Gallery(gallery, model, keep_images), serving)


def _source(match: "Match") -> str:
    if match.advice:
        return match.advice
    if match.threshold_source == "publisher":
        return (
            "The threshold is the publisher's, whatever --false-accepts asks. "
            "For one that follows it, see: tercet calibrate --help"
        )
    estimated = ", as an estimate: too few identities are at hand to measure --false-accepts"
    return f"The threshold is from the {match.threshold_source}{estimated * match.estimated}."


def _box(match: "Match | ImageError") -> str:
    box = None if isinstance(match, ImageError) else match.box
    return "{2}×{3} at {0},{1}".format(*box) if box else ""


def _cells(match: "Match | ImageError") -> list[str]:
    if isinstance(match, ImageError):
        return ["", "", "", f"skipped: {match.reason}"]
    nearest = [f"{each.identity} ({each.distance:#.3g})" for each in match.candidates]
    if match.threshold is None:
        return ["undecided", f"{match.distance:#.3g}", "none", f"candidates: {', '.join(nearest)}"]
    note = "" if match.identity else f"nearest: {match.candidates[0].identity}"
    if match.near_tie:
        note = f"near tie with {nearest[1]}"
    name = '"unknown"' if match.identity == "unknown" else match.identity or "unknown"
    return [name, f"{match.distance:#.3g}", f"{match.threshold:#.3g}", note]


@manage.command("list")
def list_identities(
    gallery: GalleryFile,
    name: Annotated[str | None, typer.Argument(help="List this identity's images instead.")] = None,
    json: Json = False,
) -> None:
    """List the identities, or one identity's images."""
    opened = tercet.Gallery(gallery)
    if name is not None:
        images = opened.images(name)
        if json:
            return show_json({"name": name, "images": images})
        return show_rows(["image", "file"], [[str(each.id), each.file] for each in images])
    identities = opened.identities()
    if json:
        return show_json({"identities": identities})
    return show_rows(["identity", "images"], [[each.name, str(each.images)] for each in identities])


@manage.command()
def remove(
    gallery: GalleryFile,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The identities to erase.")],
    image: Annotated[
        int | None,
        typer.Option(
            help="Erase only the image with this number, from `gallery list GALLERY NAME`."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Erase identities, or one image."""
    removed = tercet.Gallery(gallery).remove(*names, image=image)
    return (
        show_json({"removed": removed})
        if json
        else show(f"Erased {counted(removed, 'image')} of {', '.join(names)}.")
    )


@manage.command()
def rename(
    gallery: GalleryFile,
    old: str,
    new: str,
    merge: Annotated[
        bool, typer.Option("--merge", help="If the new name is taken, make the two one identity.")
    ] = False,
    json: Json = False,
) -> None:
    """Rename an identity."""
    moved = tercet.Gallery(gallery).rename(old, new, merge)
    return (
        show_json({"renamed": moved})
        if json
        else show(f"Moved {counted(moved, 'image')} from {old} to {new}.")
    )


@manage.command()
def copy(
    gallery: GalleryFile,
    target: Annotated[str, typer.Argument(help="A new file, or a postgresql:// URL.")],
    json: Json = False,
) -> None:
    """Copy a gallery from a file to a server, or back, or to another file."""
    count = tercet.Gallery(gallery).copy(target)
    return (
        show_json({"images": count})
        if json
        else show(f"Copied {counted(count, 'image')} to {target}.")
    )


@manage.command()
def adopt(gallery: GalleryFile, model: ModelName, json: Json = False) -> None:
    """Use another folder of the same model, as after calibrating it or moving it."""
    tercet.Gallery(gallery).adopt(model)
    return show_json({"model": model}) if json else show(f"{gallery} now uses {model}.")


@manage.command()
def rebuild(gallery: GalleryFile, model: ModelName, json: Json = False) -> None:
    """Move to a different model, by embedding the stored images again."""
    count = tercet.Gallery(gallery).rebuild(model)
    return (
        show_json({"model": model, "images": count})
        if json
        else show(f"Embedded {counted(count, 'image')} again. {gallery} now uses {model}.")
    )
