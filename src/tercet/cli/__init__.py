"""The command line. Each command is a thin call of the Python API, which it imports when run."""

from tercet.cli.allocator import collecting_rarely


def main(arguments: list[str] | None = None) -> None:
    with collecting_rarely():
        from tercet.cli.app import run
    run(arguments)
