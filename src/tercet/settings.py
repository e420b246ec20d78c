"""Settings are dataclass fields that carry their own help, which the command line shows."""

from dataclasses import field
from typing import Any


def setting(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})
