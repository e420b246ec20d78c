"""The columns in which a table gives each image's box."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

from tercet.data.references import BOX, as_box
from tercet.errors import ArgumentError, TercetError
from tercet.faces.face import Box

# These can only be two corners. A width and a height beside them may be the photo's.
CORNERS = (
    ("left", "top", "right", "bottom"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
)
# Other names leave open whether they give a corner or the centre, so they are refused.
_ACROSS = re.compile(r"x[01]?|cx|xc|(cent(er|re)|min|topleft|start)x|x(cent(er|re)|min)|left")
_SECOND = re.compile(r"w|width|x[12]|maxx|x(max|end)|endx|right|top")
_WHOLE = re.compile(
    r"(b|bnd|bounding|face)?box(es)?|rect|roi|xy(wh|xy)|objects|region.*|facialarea"
)
_PREFIX = re.compile(r"^((b|bnd|bounding|face)?box|face|rect|roi|crop|source)(?=.)")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_THOUSANDS = re.compile(r"[1-9][.,]\d{3}")


@dataclass(frozen=True)
class BoxColumns:
    """The last two `names` are the width and height or, with `corners`, the right and bottom."""

    names: tuple[str, ...]
    corners: bool

    @classmethod
    def find(
        cls, table: str, header: Sequence[str], cells: Callable[[str], Iterable[object]]
    ) -> Self | None:
        """None if it has no boxes. `cells` gives those of a column."""
        bare = {name: re.sub(r"[\W_]", "", name.casefold()) for name in header}
        short = {name: _PREFIX.sub("", each) for name, each in bare.items()}
        prefixes = sorted({bare[name].removesuffix(short[name]) for name in header})
        named = {each: name for name, each in bare.items()}
        for words, prefix in product((BOX, *CORNERS), prefixes):
            if all(prefix + word in named for word in words):
                return cls(tuple(named[prefix + word] for word in words), corners=words != BOX)
        across = [name for name in header if _ACROSS.fullmatch(short[name])]
        parts = dict.fromkeys(across + [name for name in header if _SECOND.fullmatch(short[name])])
        wholes = [
            name for name in header if _WHOLE.fullmatch(bare[name]) and _are_boxes(cells(name))
        ]
        if unclear := list(parts) if across and len(parts) > 1 else wholes:
            raise TercetError(
                f"{table} seems to give boxes, under {', '.join(unclear)}, but not in a way that "
                "has one meaning. Give them as left, top, width and height in pixels. To take the "
                "whole images, pass --no-boxes."
            )
        return None

    def box(self, cells: Sequence[str]) -> Box | None:
        """From one row's cells in these columns. Without any, it is the whole image."""
        if not any(cells):
            return None
        fractional = [cell for cell in cells if not cell.lstrip("-").isdecimal()]
        if fractional and all(map(_THOUSANDS.fullmatch, fractional)):
            raise ArgumentError(
                f"its box has {fractional[0]}, which may be thousands or a fraction. Write whole "
                "pixels, with no separator."
            )
        left, top, *rest = map(_number, self.names, cells, strict=True)
        return as_box((left, top, *((rest[0] - left, rest[1] - top) if self.corners else rest)))


def _number(column: str, cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        found = repr(cell) if cell else "empty"
        raise ArgumentError(f"its {column} is {found}, but a box takes four numbers.") from None


def _are_boxes(cells: Iterable[object]) -> bool:
    """A column named box may also say which box a specimen is kept in."""
    return any(len(_NUMBER.findall(str(cell))) >= 4 for cell in cells)
