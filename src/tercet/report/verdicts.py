"""What a result means, in a sentence or two."""

from dataclasses import replace

from tercet.evaluation.calibration import ENOUGH_IDENTITIES, FEWEST_IDENTITIES
from tercet.evaluation.measure import Comparison, Evaluation
from tercet.metrics.intervals import Difference
from tercet.metrics.retrieval import Retrieval
from tercet.report.judgement import Judgement, grade_model, usual_trial

FEW_PASSES, USEFUL_RATE = 3, 0.4
_UNTRAINED = (
    "Nothing was trained. The model is the pretrained backbone, with thresholds from your photos. "
    "It takes about 100 photos to learn from them and to check the result."
)
_ENDINGS = {
    "collapsed": "Training collapsed: every image got nearly the same vector, and the loss sat at "
    "the margin. Try --mining nearest-farther or a lower --learning-rate, and look for wrong "
    "labels.",
    "diverged": "Training diverged: the loss became NaN. Try a lower --learning-rate.",
    "exhausted": "Training ended with no active triplets left: the training identities "
    "are too easy for it now. For more to learn from, try a larger --margin, a stronger --augment, "
    "--mining all, or more identities.",
    "interrupted": "Training was interrupted. To go on, run it again with --resume.",
}


def judge_evaluation(result: Evaluation) -> Judgement:
    low, high = result.intervals["recall_at_1"]
    evidence = [
        _caveat(result).strip(),
        f"{result.accuracy:.2%} of the listed pairs are judged rightly." if result.pairs else "",
        f"The nearest image shows the right identity for {result.recall_at_1:.1%} of "
        f"{result.queries:,} images (95% interval {low:.1%} to {high:.1%}).",
        _recognised(result),
    ]
    return replace(grade_model(result), evidence=" ".join(filter(None, evidence)))


def judge_comparison(result: Comparison) -> Judgement:
    """The grade and the steps are those of the model that scores higher."""
    metric = "accuracy" if "accuracy" in result.differences else "map"
    gain, name = result.differences[metric], {"map": "mAP"}.get(metric, "accuracy on the pairs")
    first, second = result.models
    better = second if gain.value > 0 else first
    if gain.exceeds_noise:
        headline, how = (
            f"{better.model} is the better model.",
            "better" if gain.value > 0 else "worse",
        )
        finding = f"{second.model} is {how} than {first.model} by more than the noise. In {name}"
    else:
        headline = "These images cannot show which model is better."
        finding = f"The difference in {name} is within the noise"
    caveats, own = "".join(dict.fromkeys(map(_caveat, result.models))), grade_model(better)
    evidence = f"{caveats}{finding}: {_points(gain)}."
    link = "" if gain.exceeds_noise else f"Of {better.model}: "
    return Judgement(own.grade, f"{headline} {link}{own.headline}", evidence, own.steps)


def evaluation_verdict(result: Evaluation) -> str:
    found = judge_evaluation(result)
    return f"{found.evidence}\n{found.headline}"


def comparison_verdict(result: Comparison) -> str:
    return judge_comparison(result).evidence


def training_verdict(
    rows: tuple[Retrieval, Retrieval, Evaluation], gain: Difference, ending: str, trained: bool,
    passes: float,
) -> str:  # fmt: skip
    """`rows` are of raw pixels, before and after. `passes` is how often each image was seen."""
    pixels, before, after = rows
    if ending == "untrained":
        return f"{_UNTRAINED} {_recognised(after)}".strip()
    outcome = _outcome(before, after, gain, ending, trained)
    sentences = [outcome, _in_use(after)] if ending in _ENDINGS else [_in_use(after), outcome]
    if after.map < pixels.map:
        sentences.append(
            "Raw pixels do better than this model. Is its --preset right for the images?"
        )
    if ending == "finished" and passes < FEW_PASSES:
        sentences.append(f"The budget allowed only {passes:.1f} passes over the images.")
    return " ".join(filter(None, sentences))


def _recognised(result: Evaluation) -> str:
    if not (found := usual_trial(result)):
        return ""
    return (
        f"With {found.enrolled} new identities enrolled from one photo each, it recognises "
        f"{found.recognised:.0%} of their other photos, when {100 * result.false_accepts:g}% of "
        "strangers may get a name."
    )


def _in_use(after: Evaluation) -> str:
    """What its user will live with."""
    if after.closed_set:
        return ""
    # So few identities set this test's thresholds that they are far tighter than the model's.
    if not (found := usual_trial(after)) or found.enrolled < FEWEST_IDENTITIES:
        return "The test part has too few identities to show how many it will recognise."
    result = _recognised(after)
    if found.recognised < USEFUL_RATE:
        result += (
            " So it will often give no name. Enrolling several photos of each helps, and so does "
            "training on more identities or for more --minutes."
        )
        if 2 * after.identities < ENOUGH_IDENTITIES:
            result += (
                " That share may be too low, since few identities set this test's thresholds. "
                "The model's own come from twice as many."
            )
    return result


def _outcome(
    before: Retrieval, after: Evaluation, gain: Difference, ending: str, trained: bool
) -> str:
    opening = f"{_ENDINGS[ending]} " if ending in _ENDINGS else ""
    opening += _caveat(after) if after.seen_in_training else ""
    if not trained:
        return (
            f"{opening}Training did not help on validation, so the model is the starting network."
        )
    if ending in ("collapsed", "diverged"):
        return f"{opening}The model holds the best weights from before that."
    where = (
        "new images of the training identities (closed-set)"
        if after.closed_set
        else f"{after.identities:,} held-out identities"
    )
    if gain.exceeds_noise:
        finding = "Training helped" if gain.value > 0 else "Training did harm"
    else:
        finding = "The test part cannot show whether training helped"
    change = f"mAP went from {before.map:.1%} to {after.map:.1%} on {where}"
    closing = (
        " It has met no strangers, so it has no threshold of its own. For fixed classes, run "
        "identify with --false-accepts 1. To turn strangers away, run tercet calibrate."
    )
    return f"{opening}{finding}: {change}, {_points(gain)}.{closing * after.closed_set}"


def _caveat(result: Evaluation) -> str:
    if result.seen_in_training:
        return (
            f"This is not a held-out result: {result.model} was trained on "
            f"{result.seen_in_training:,} of these images, so it will do worse on new ones. "
        )
    if result.closed_set:
        return "This is a closed-set result: the model was trained on these identities. "
    return ""


def _points(gain: Difference) -> str:
    low, high = (100 * end for end in gain.interval)
    return f"{100 * gain.value:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"
