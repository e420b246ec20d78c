"""Is this data fit to train on?"""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tercet.data.batches import in_batches
from tercet.data.dataset import Skipped
from tercet.data.reading import Data, Reading, read_data
from tercet.data.splits import drop_copies, find_copies, split_data
from tercet.errors import ImageError, TercetError
from tercet.model.preprocessing import Preprocessing
from tercet.progress import track

_COMPARED_AT = Preprocessing(32, 32)


@dataclass(frozen=True)
class Checked:
    """Each list of `duplicates` is one picture. `conflicts` are those that have several labels.

    `obstacle` is why `train` would refuse the data, if it would.
    """

    images: int
    identities: int
    images_per_identity: dict[str, float]
    single_image_identities: int
    skipped: tuple[Skipped, ...]
    duplicates: list[list[str]]
    conflicts: list[list[str]]
    across_splits: list[list[str]]
    obstacle: str | None


def check(data: Data, reading: Reading | None = None) -> Checked:
    """Open every image, and count identities, unreadable files and copies."""
    listed = read_data(data, reading, flat="unlabelled")
    batches = in_batches(lambda path: _COMPARED_AT.crops(path, "all")[0].digest, listed.paths)
    found = list(track((each for batch in batches for each in batch), len(listed), "Reading"))
    unreadable = {
        row: Skipped(each.path, each.reason)
        for row, each in enumerate(found)
        if isinstance(each, ImageError)
    }
    kept = listed.take(row for row, each in enumerate(found) if isinstance(each, int))
    copies = find_copies([each for each in found if isinstance(each, int)])
    sizes = list(Counter(filter(None, kept.labels)).values())

    def differing_in(column: Sequence[str]) -> list[list[str]]:
        mixed = [rows for rows in copies if len({column[row] for row in rows}) > 1]
        return [[kept.paths[row] for row in rows] for rows in mixed]

    obstacle = None
    try:
        listed.require_enough(unreadable)
        split_data(kept.take(drop_copies(kept, copies)), None, None, seed=0)
    except TercetError as error:
        obstacle = str(error)
    spread = sizes or [0]
    return Checked(
        images=len(kept),
        identities=len(sizes),
        images_per_identity={
            "least": min(spread),
            "median": statistics.median(spread),
            "most": max(spread),
        },
        single_image_identities=sizes.count(1),
        skipped=(*listed.skipped, *unreadable.values()),
        duplicates=differing_in(kept.paths),
        conflicts=differing_in(kept.labels),
        across_splits=differing_in(kept.parts) if kept.parts else [],
        obstacle=obstacle,
    )
