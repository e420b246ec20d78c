"""The page of `check --model`: each suspect beside what it looks like."""

from tercet.evaluation.check import Checked
from tercet.outputs import PathLike, require_free
from tercet.report.html import picture, write_page

SHOWN = 60


def write_suspects(result: Checked, path: PathLike, overwrite: bool = False) -> None:
    """Write pictures of the likeliest wrong labels, and of identities that look like one."""
    require_free(path, overwrite)
    wrong = [
        (
            each.lead,
            picture(each.path, each.label),
            *map(picture, each.typical, (each.label, each.looks_like)),
        )
        for each in (result.wrong_labels or [])[:SHOWN]
    ]
    alike = [
        (each.separation, *map(picture, each.typical, each.identities))
        for each in (result.look_alikes or [])[:SHOWN]
    ]
    write_page("suspects.html", path, wrong=wrong, alike=alike)
