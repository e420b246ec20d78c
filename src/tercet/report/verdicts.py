"""What a result means, in a sentence or two."""

from tercet.evaluation.measure import Comparison, Evaluation
from tercet.metrics.intervals import Difference
from tercet.metrics.retrieval import Retrieval
from tercet.model.thresholds import FAR

FEW_PASSES, USEFUL_RATE = 3, 0.4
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


def evaluation_verdict(result: Evaluation) -> str:
    low, high = result.intervals["recall_at_1"]
    score = (
        f"The nearest image shows the right identity for {result.recall_at_1:.1%} of "
        f"{result.queries:,} queries (95% interval {low:.1%} to {high:.1%})."
    )
    if result.accuracy is not None:
        score = f"{result.accuracy:.2%} of the listed pairs are judged rightly. {score}"
    return _caveat(result) + score


def comparison_verdict(result: Comparison) -> str:
    first, second = result.models
    metric = "accuracy" if "accuracy" in result.differences else "map"
    gain, name = result.differences[metric], {"map": "mAP"}.get(metric, "accuracy on the pairs")
    caveats = "".join(dict.fromkeys(map(_caveat, result.models)))
    if not gain.exceeds_noise:
        return f"{caveats}The difference in {name} is within the noise: {_points(gain)}."
    better = "better" if gain.value > 0 else "worse"
    finding = f"{second.model} is {better} than {first.model} by more than the noise"
    return f"{caveats}{finding}. In {name}: {_points(gain)}."


def training_verdict(
    rows: tuple[Retrieval, Retrieval, Evaluation], gain: Difference, ending: str, trained: bool,
    passes: float,
) -> str:  # fmt: skip
    """`rows` are of raw pixels, before and after. `passes` is how often each image was seen."""
    pixels, before, after = rows
    sentences = [_outcome(before, after, gain, ending, trained)]
    if after.map < pixels.map:
        sentences.append(
            "Raw pixels do better than this model. Is its --preset right for the images?"
        )
    if ending == "finished" and passes < FEW_PASSES:
        sentences.append(f"The budget allowed only {passes:.1f} passes over the images.")
    if at := after.verification.at_threshold:
        sentences.append(
            f"At its threshold for a false-accept rate of {FAR:.1%}, it accepts "
            f"{at.tar:.0%} of the true pairs."
        )
        if at.tar < USEFUL_RATE:
            sentences.append(
                "So it will often answer unknown. More identities and more --minutes help, and for "
                "faces, --preset faces --freeze."
            )
    return " ".join(sentences)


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
    closing = " It has met no strangers, so it has no threshold until you run tercet calibrate."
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
