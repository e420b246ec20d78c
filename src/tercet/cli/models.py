"""Commands that make and run models."""

from typing import Annotated

import typer

import tercet
from tercet.cli.options import (
    MODEL_HELP,
    Data,
    Json,
    ModelFolder,
    ModelName,
    Overwrite,
    shared,
    typed,
    with_settings,
)
from tercet.cli.output import counted, name_skipped, show, show_json, show_rows, show_table
from tercet.data.reading import Reading
from tercet.errors import TercetError
from tercet.model.config import Importing
from tercet.outputs import plain, require_free
from tercet.processes import current_group
from tercet.training.config import TrainConfig, with_overrides


@shared
@with_settings
def train(
    context: typer.Context,
    data: Data,
    out: ModelFolder,
    config: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.toml | MODEL",
            help="Take the settings from a file, or repeat a model's run. Options override them.",
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with a run that was cut short.")
    ] = False,
    *,
    training: TrainConfig,
    reading: Reading,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Train an embedding, and say whether it helped."""
    training, reading = with_overrides(config, None, typed(context, training, reading))
    result = tercet.train(data, out, training, reading=reading, overwrite=overwrite, resume=resume)
    name_skipped(result.skipped)
    (show_json if json else _show_trained)(result)
    if result.model != out:
        current_group().gather(None)  # torchrun ends rank zero as soon as another fails
        raise typer.Exit(130 if result.ending == "interrupted" else 1)


def _show_trained(result: tercet.Trained) -> None:
    from tercet.report.tables import side_by_side

    if len(result.trials) > 1:
        show(f"\nValidation chose the margin {result.config.margin:g}:")
        rows = [
            [f"{e.margin:g}", f"{e.validation_map or 0:.1%}", f"{e.ending}"] for e in result.trials
        ]
        show_rows(["margin", "mAP", ""], rows)
    show_table(side_by_side(result.rows))
    show(f"\n{result.verdict}\nThe model is in {result.model}, and the report in {result.report}.")


@shared
@with_settings
def embed(
    data: Data,
    model: ModelName,
    out: Annotated[
        str, typer.Option(metavar="FILE.npz", help="For the arrays embeddings, paths and labels.")
    ],
    device: Annotated[
        str | None, typer.Option(help="Where to run the network, such as cuda or cpu.")
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Never use bfloat16, which is faster for many photos.")
    ] = False,
    *,
    reading: Reading,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write one vector for each image."""
    if not out.lower().endswith(".npz"):
        raise TercetError(f"--out must end in .npz, as in {out}.npz")
    current_group().on_rank_zero(lambda: require_free(out, overwrite))
    found = tercet.Embedder.load(model).embed_data(data, reading, device=device, exact=exact)
    current_group().on_rank_zero(lambda: found.save(out, overwrite))
    name_skipped(found.data.skipped)
    count, dimension = found.embeddings.shape
    if json:
        return show_json(
            {"out": out, "images": count, "dimension": dimension, "skipped": found.data.skipped}
        )
    return show(f"Wrote {counted(count, 'vector')} of {dimension:,} numbers to {out}.")


@with_settings
def import_(
    file: Annotated[
        str, typer.Argument(metavar="FILE.onnx", help="A network from images to vectors.")
    ],
    out: ModelFolder,
    *,
    importing: Importing,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Turn any ONNX embedder into a model folder."""
    tercet.import_onnx(file, out, importing, overwrite)
    info(out, json)


def info(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)], json: Json = False
) -> None:
    """Show a model's input, licence, threshold and results."""
    from tercet.model.card import model_card

    found = tercet.Embedder.load(model)
    if json:
        facts = {
            "location": found.location,
            "fingerprint": found.config.fingerprint,
            "calibration": found.calibration,
        }
        return show_json(plain(found.config) | facts)
    return show(model_card(found.config, found.calibration).split("---\n", 2)[-1].strip())
