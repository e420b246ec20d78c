"""Why a gallery names few or none, and what to do about it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tercet.model.embedder import Embedder
    from tercet.model.impostors import Impostors

# Under this share of named answers, or of recognised images, something needs explaining.
FEW = 1 / 3
# So many answers, or images left out, are needed to say so.
ENOUGH = 10
# A threshold under this share of the usual distance between identities passes little but copies.
TIGHT = 0.15

BETTER = (
    "Enrol several photos of each identity, taken as the later ones will be, or train a model on "
    "photos like these: tercet train --help"
)
FIXED_CLASSES = "If no stranger can appear, --false-accepts 1 always names the nearest."


def without_threshold(model: Embedder, impostors: Impostors, gallery: str) -> str:
    opening = "Nothing supports a threshold, so the nearest identity is only doubtful."
    if impostors.one_under_two_names:
        return (
            f"{opening} The two identities look like one. If they are, join them with tercet "
            "gallery rename --merge. If not, enrol a third."
        )
    cause = "One identity alone cannot show how near strangers come. Enrol a second, or calibrate."
    if impostors.trained:
        cause = "The model has only met the identities that it was trained on, and no strangers."
    elif impostors.source:
        cause = "The model gives different identities nearly the same vector."
    return (
        f"{opening} {cause} {FIXED_CLASSES}\n{model.calibration_advice}\n"
        f"Then run: tercet gallery adopt {gallery} --model calibrated"
    )


def for_gallery(
    impostors: Impostors, threshold: float, recognised: float | None, left_out: int
) -> str | None:
    """If it cannot work as a whole. `recognised` is the share of the images that were left out."""
    if recognised is not None and left_out >= ENOUGH:
        if recognised >= FEW:
            return None
        finding = f"Only {recognised:.0%} of these images are recognised when they are left out"
    elif threshold < TIGHT * impostors.usual_distance:
        finding = "Only a near copy of an enrolled image will be named"
    else:
        return None
    return (
        f"{finding}, because the model puts some of the identities about as near to each other as "
        f"two photos of one. {BETTER}\n{FIXED_CLASSES}"
    )
