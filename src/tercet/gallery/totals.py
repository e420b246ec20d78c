"""What a run of answers comes to, and the likely cause if almost none is a name."""

import statistics
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tercet.gallery.advice import BETTER, FEW, FIXED_CLASSES

if TYPE_CHECKING:
    from tercet.gallery.matching import Match

# Fewer answers than so many may all be strangers.
FEWEST_EXPLAINED = 5
# Strangers' chances are spread evenly from 0 to 1, so their median lies between these.
LIKE_STRANGERS = 0.25, 0.75


class Totals:
    def __init__(self) -> None:
        self._statuses, self._near_ties, self._chances = Counter[str](), 0, list[float]()

    def count(self, matches: Iterable[Match]) -> None:
        for each in matches:
            self._statuses[each.status] += 1
            self._near_ties += each.near_tie
            self._chances += [] if each.chance is None else [each.chance]

    def __str__(self) -> str:
        counts = (f"{self._statuses[each]:,} {each}" for each in ("named", "doubtful", "unknown"))
        return f"In all: {', '.join(counts)}."

    def advice(self, gallery: str) -> str | None:
        few = FEW * len(self._chances)
        if len(self._chances) < FEWEST_EXPLAINED or self._statuses["named"] >= few:
            return None
        if self._near_ties >= few:
            return (
                "Many images match two identities at once. A photo may be misfiled, or an identity "
                f"enrolled under two names. To find out, run: tercet gallery audit {gallery}"
            )
        if (median := statistics.median(self._chances)) > LIKE_STRANGERS[1]:
            cause = (
                "These images lie farther from the enrolled ones than even strangers should. They "
                "are probably of another kind, as a shelf photo is to a studio photo."
            )
        elif median > LIKE_STRANGERS[0]:
            cause = (
                "These images come no nearer than strangers would, so they may be strangers. If "
                "they are not, they were taken differently from the enrolled ones, or the model "
                "cannot tell these identities apart."
            )
        else:
            cause = (
                "Many come nearer than most strangers would, but not near enough to be sure. Look "
                "at the doubtful ones, or allow more with --false-accepts."
            )
        return f"Few were named. {cause} {BETTER}\n{FIXED_CLASSES}"
