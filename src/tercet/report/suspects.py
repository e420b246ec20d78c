"""The page of `check --model`: each suspect beside what it looks like."""

from tercet.evaluation.check import Checked
from tercet.evaluation.suspects import LookAlikes, WrongLabel
from tercet.outputs import PathLike, require_free
from tercet.report.html import picture, write_page
from tercet.report.judgement import Judgement, Step

SHOWN = 60


def write_suspects(result: Checked, path: PathLike, overwrite: bool = False) -> None:
    """Write pictures of the labels that seem wrong, and of identities that look like one."""
    require_free(path, overwrite)
    wrong, alike = suspected(result)
    write_page(
        "suspects.html",
        path,
        judgement=judge_labels(result),
        wrong=[
            (
                each.lead,
                picture(each.path, each.label),
                *map(picture, each.typical, (each.label, each.looks_like), strict=True),
            )
            for each in wrong[:SHOWN]
        ],
        alike=[
            (each.separation, *map(picture, each.typical, each.identities, strict=True))
            for each in alike[:SHOWN]
        ],
        left_out=len(wrong[SHOWN:]) + len(alike[SHOWN:]),
    )


def suspected(result: Checked) -> tuple[list[WrongLabel], list[LookAlikes]]:
    return (
        [each for each in result.wrong_labels or [] if each.suspected],
        [each for each in result.look_alikes or [] if each.suspected],
    )


def judge_labels(result: Checked) -> Judgement:
    if result.model_can_judge is None or result.identities < 2:
        step = Step("Check labelled images with a model.", "tercet check DATA --model MODEL")
        evidence = "That takes a model, and two identities or more."
        return Judgement("unsure", "The labels were not judged.", evidence, (step,))
    if not result.model_can_judge:
        step = Step("Train a model, and check with that.", "tercet train DATA --out model")
        evidence = "It puts most of the images nearer to another identity than to their own."
        return Judgement("unsure", "This model cannot judge these labels.", evidence, (step,))
    wrong, alike = suspected(result)
    evidence = f"{result.images:,} images of {result.identities:,} identities were compared."
    if not (wrong or alike):
        evidence += " No image clearly fits another identity, and no two identities look like one."
        return Judgement(
            "good", "No label looks wrong.", evidence, (Step("Nothing needs mending."),)
        )
    findings, steps = [], []
    if wrong:
        findings.append(f"{len(wrong):,} image{'s' * (len(wrong) > 1)} may have a wrong label.")
        steps.append(Step("Where an image is misfiled, move it to its identity, or delete it."))
    if alike:
        findings.append(f"{len(alike):,} pair{'s' * (len(alike) > 1)} of identities may be one.")
        steps.append(Step("Where two names are one identity, put its images under one name."))
    evidence += " The model can be wrong too, so look before you change a label."
    return Judgement("fair", " ".join(findings), evidence, tuple(steps))
