"""Settings are dataclass fields that carry their own help, which the command line shows."""

from collections.abc import Collection, Sequence
from dataclasses import field, fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from tercet.errors import ArgumentError, require_choice

Numbers = float | Sequence[float] | str | None  # as text, with commas between them

_KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
}


def setting(default: Any, help: str, panel: str | None = None) -> Any:
    return field(default=default, metadata={"help": help, "panel": panel})


def option_name(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def require_types(settings: Any, but: Collection[str] = ()) -> None:
    """Hold each field to its annotation, since a file or a Python caller can give anything."""
    for each in fields(settings):
        value, union = getattr(settings, each.name), get_origin(each.type) in (Union, UnionType)
        kinds = get_args(each.type) if union else (each.type,)
        if each.name in but or (value is None and NoneType in kinds):
            continue
        if get_origin(kinds[0]) is Literal:
            require_choice(each.name, value, get_args(kinds[0]))
            continue
        allowed, wanted = _KINDS[kinds[0]]
        if not isinstance(value, allowed) or isinstance(value, bool) != (allowed is bool):
            raise ArgumentError(f"{option_name(each.name)} must be {wanted}, but is {value!r}.")
        object.__setattr__(settings, each.name, kinds[0](value))
