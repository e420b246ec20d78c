from dataclasses import replace

import numpy as np
import pytest

import tercet
from tercet.evaluation.measure import Comparison
from tercet.metrics.retrieval import differences
from tercet.report.confusions import confusion_table
from tercet.report.verdicts import judge_comparison, judge_evaluation, training_verdict


@pytest.fixture(scope="module")
def measure(tmp_path_factory):
    def evaluate(rows, labels):
        np.savez(file := tmp_path_factory.mktemp("v") / "v.npz", embeddings=rows, labels=labels)
        return tercet.evaluate(file)

    return evaluate


@pytest.fixture(scope="module")
def results(measure):
    random, labels = np.random.default_rng(0), np.arange(120) // 5
    centres, noise = random.normal(size=(24, 64))[labels], random.normal(size=(120, 64))
    noises = {"good": 0.3, "fair": 1.35, "poor": 9}
    return {grade: measure(centres + each * noise, labels) for grade, each in noises.items()}


@pytest.mark.parametrize(
    ("grade", "step"), [("good", "enroll"), ("fair", "review"), ("poor", "train")]
)
def test_the_grade_and_the_next_step_follow_how_well_it_recognises(results, grade, step):
    found = judge_evaluation(results[grade])
    assert found.grade == grade
    assert any(each.command.startswith(f"tercet {step}") for each in found.steps)


def test_good_figures_on_trained_images_or_on_few_identities_are_not_trusted(results):
    for change in ({"seen_in_training": 9}, {"identities": 3}):
        assert judge_evaluation(replace(results["good"], **change)).grade == "unsure"


def test_a_model_that_names_too_many_strangers_is_not_called_good(results):
    trials = [replace(each, strangers_interval=(0.1, 0.3)) for each in results["good"].open_set]
    found = judge_evaluation(replace(results["good"], open_set=trials))
    assert (found.grade, "calibrate" in found.steps[0].command) == ("fair", True)


@pytest.mark.parametrize(
    ("grade", "identities", "doubts"), [("poor", 9, True), ("poor", 200, False), ("good", 9, False)]
)
def test_a_low_share_on_few_identities_is_said_to_be_cautious(results, grade, identities, doubts):
    after = replace(results[grade], identities=identities)
    verdict = training_verdict((after,) * 3, differences(after, after)["map"], "finished", True, 9)
    assert ("may be too low" in verdict) == doubts


def test_training_gives_no_share_that_only_a_gallery_of_two_supports(measure):
    after = measure(np.random.default_rng(0).normal(size=(40, 8)), np.arange(40) // 10)
    assert {each.enrolled for each in after.open_set} == {2}
    verdict = training_verdict((after,) * 3, differences(after, after)["map"], "finished", True, 9)
    assert verdict.startswith("The test part has too few identities")


@pytest.mark.parametrize("order", [1, -1])
def test_a_comparison_names_the_better_model_and_takes_its_grade(results, order):
    models = (results["good"], results["poor"])[::order]
    found = judge_comparison(Comparison(models, differences(*models)))
    assert found.headline.startswith(f"{results['good'].model} is the better model.")
    assert found.grade == "good"


def test_the_worst_confusion_comes_first_whatever_its_name_or_count(measure):
    angles = {"a": [*np.arange(0, 3, 0.1), 87, 91.5, 96], "b": [90, 90.5, 92.8, 93]}
    angles |= {"y": [180, 181, 182, 183], "z": [178, 185]}
    radians = np.radians(np.concatenate(list(angles.values())))
    labels = [name for name, own in angles.items() for _ in own]
    rows = confusion_table(measure(np.stack([np.cos(radians), np.sin(radians)], 1), labels)).rows
    assert rows == [["z", "y", "2 of 2"], ["a", "b", "3 of 33"]]
