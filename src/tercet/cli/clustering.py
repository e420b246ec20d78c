"""The command that sorts unlabelled images."""

from typing import Annotated, Literal

import typer

import tercet
from tercet.cli.options import MODEL_HELP, Json, Overwrite
from tercet.cli.output import counted, name_skipped, show, show_json
from tercet.data.reading import Reading

_SOURCES = {
    "user": "as you asked",
    "silhouette": "at which they stand out best",
    "calibration": "from the model's calibration",
    "publisher": "from the model's publisher",
}


def cluster(
    folder: Annotated[
        str,
        typer.Argument(
            metavar="ALBUM", help="A folder or a table of images, a pack, or vectors as .npz."
        ),
    ],
    model: Annotated[
        str | None, typer.Option(metavar="MODEL", help=f"{MODEL_HELP} Vectors need none.")
    ] = None,
    out: Annotated[
        str, typer.Option(metavar="FILE.csv", help="The table to write.")
    ] = "clusters.csv",
    threshold: Annotated[
        float | None,
        typer.Option(help="Join clusters within this mean distance. By default it is chosen."),
    ] = None,
    face: Annotated[
        Literal["all", "subject", "central", "largest"],
        typer.Option(help="Which of a photo's faces to take."),
    ] = "all",
    path_column: Annotated[
        str | None, typer.Option(help="A table's column of paths, if it is not 'path'.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="A table's text encoding.")] = Reading.encoding,
    boxes: Annotated[bool, typer.Option(help="Take the boxes that a table gives.")] = Reading.boxes,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Group images by identity, into a table that train and enroll take."""
    reading = Reading(path_column=path_column, encoding=encoding, boxes=boxes)
    result = tercet.cluster(
        folder, model, out, threshold=threshold, face=face, reading=reading, overwrite=overwrite
    )
    name_skipped(result.skipped)
    if json:
        return show_json(result)
    sizes = [len(each) for each in result.clusters]
    return show(
        f"Found {counted(len(sizes), 'cluster')} among {counted(sum(sizes), 'image')}. The largest "
        f"has {sizes[0]:,}, and {counted(sizes.count(1), 'image')} matched no other.\n"
        f"The threshold is {result.threshold:.3g}, {_SOURCES[result.threshold_source]}. A lower "
        "--threshold splits clusters, and a higher one joins them.\nPut names for the labels in "
        f"{out}, and pass it to enroll or train."
    )
