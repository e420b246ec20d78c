"""A table that `identify` wrote: which of its names a person stands behind."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tercet.errors import TercetError

IDENTITY, STATUS, CHANCE, CANDIDATES = "identity", "status", "chance", "candidates"
BETWEEN_CANDIDATES = " | "
# A name with a higher chance came from a loose rate, so leaving it as it is does not confirm it.
SURE = 0.01
_NO_NAME = {"", "unknown", "doubtful", "skipped", "?", "??", "???", "-"}

BLANK, UNCHECKED = "its identity is blank", "its identity is a guess that no one has confirmed"


@dataclass(frozen=True)
class Answer:
    """One row, after any editing."""

    identity: str
    status: str
    chance: str
    nearest: str

    @classmethod
    def of(cls, row: Mapping[str, str]) -> Answer:
        nearest = row.get(CANDIDATES, row[IDENTITY]).split(BETWEEN_CANDIDATES)[0]
        return cls(row[IDENTITY], row[STATUS].casefold(), row.get(CHANCE, ""), nearest)

    @property
    def blank(self) -> bool:
        return self.identity.casefold() in _NO_NAME and not self.guessed

    @property
    def guessed(self) -> bool:
        """Whether it still has the name that `identify` gave it."""
        named = self.status == "named" and bool(self.identity)
        return named and as_saved(self.identity) == as_saved(self.nearest)

    @property
    def edited(self) -> bool:
        return not self.guessed if self.status == "named" else not self.blank

    @property
    def sure(self) -> bool:
        try:
            number = float(self.chance.replace(",", ".").removesuffix("%"))
        except ValueError:
            return False
        return number / (100 if self.chance.endswith("%") else 1) <= SURE


def left_out(table: str, rows: Iterable[Mapping[str, str]], guesses: bool) -> Sequence[str | None]:
    """For each row, why it has no name to take, if it has none."""
    answers = list(map(Answer.of, rows))
    guessed = sum(each.guessed for each in answers)
    if guessed and not guesses and not any(each.edited for each in answers):
        raise TercetError(
            f"No identity in {table} has been changed, so its {guessed:,} names are identify's own "
            "guesses. Correct the table and save it or, if they are right, pass --guesses."
        )
    return [
        BLANK if each.blank else UNCHECKED if each.guessed and not (guesses or each.sure) else None
        for each in answers
    ]


def as_saved(name: str) -> str:
    """A spreadsheet takes 007 for a number, and saves it as 7."""
    return name.lstrip("0") or "0" if name.isdecimal() else name
