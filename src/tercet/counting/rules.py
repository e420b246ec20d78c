"""What a loss asks of a back end, and what every back end answers."""

from typing import Literal, NamedTuple

Mining = Literal["all", "hard", "semihard", "nearest-farther", "random"]
Reduction = Literal["active", "mean", "sum"]

# Plain integers, because Numba and Triton both compile them in as constants.
ALL, SEMIHARD, HARD, NEAREST_FARTHER, RANDOM, PAIRS = range(6)


class Rule(NamedTuple):
    """Which terms a batch's loss sums, and what to compute besides."""

    mining: int
    margin: float
    soft: bool
    squared: bool
    survey: bool
    gradient: bool


# A back end's totals are one vector with these entries. Those from TRIPLETS on describe the whole
# batch, whatever was mined, and are valid only when the rule asks for a survey.
(
    LOSS,
    SELECTED,
    ACTIVE,
    TRIPLETS,
    HARD_TRIPLETS,
    UNEASY_TRIPLETS,
    POSITIVES,
    NEGATIVES,
    POSITIVE_DISTANCE,
    NEGATIVE_DISTANCE,
) = range(10)
TOTALS = 10
