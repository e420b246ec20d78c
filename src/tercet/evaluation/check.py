"""Is this data fit to train on?"""

import statistics
from collections import Counter
from dataclasses import dataclass, replace

from tercet.data.batches import in_batches
from tercet.data.dataset import Skipped
from tercet.data.reading import Data, Reading, read_data
from tercet.data.splits import find_copies
from tercet.errors import ImageError
from tercet.model.preprocessing import Preprocessing
from tercet.progress import track

_COMPARED_AT = Preprocessing(32, 32)


@dataclass(frozen=True)
class Checked:
    """Each list of `duplicates` is one picture. `conflicts` are those that have several labels."""

    images: int
    identities: int
    images_per_identity: dict[str, float]
    single_image_identities: int
    skipped: tuple[Skipped, ...]
    duplicates: list[list[str]]
    conflicts: list[list[str]]
    across_splits: list[list[str]]


def check(data: Data, reading: Reading | None = None) -> Checked:
    """Open every image, and count identities, unreadable files and copies."""
    listed = replace(read_data(data, reading), max_skipped=1)
    batches = in_batches(lambda path: _COMPARED_AT.crops(path, "all")[0].digest, listed.paths)
    found = list(track((each for batch in batches for each in batch), len(listed), "Reading"))
    errors = {i: each for i, each in enumerate(found) if isinstance(each, ImageError)}
    kept = listed.without({i: Skipped(error.path, error.reason) for i, error in errors.items()})
    copies = find_copies([each for each in found if isinstance(each, int)])
    sizes = list(Counter(kept.labels).values())

    def paths(sets: list[list[int]]) -> list[list[str]]:
        return [[kept.paths[row] for row in rows] for rows in sets]

    conflicts, across_splits = (
        [rows for rows in copies if column and len({column[row] for row in rows}) > 1]
        for column in (kept.labels, kept.parts)
    )
    spread = {"least": min(sizes), "median": statistics.median(sizes), "most": max(sizes)}
    return Checked(
        len(kept),
        len(sizes),
        spread,
        sizes.count(1),
        kept.skipped,
        *map(paths, (copies, conflicts, across_splits)),
    )
