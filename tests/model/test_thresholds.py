"""Thresholds on simulated identities, where any number of true strangers can be drawn."""

import numpy as np
import pytest

from tercet.data.dataset import Dataset
from tercet.evaluation.calibration import fit_calibration
from tercet.model.embedded import Embedded
from tercet.model.thresholds import Crowd, identification_threshold, verification_threshold


def draw(seed, identities, images=1, huddle=0.0):
    """Unit rows. With `huddle`, the identities all lean one way, and so look more alike."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(identities, 1, 12)) + huddle
    rows = (centres + 0.3 * random.normal(size=(identities, images, 12))).reshape(-1, 12)
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def calibrate(rows, images):
    labels = [str(row // images) for row in range(len(rows))]
    return fit_calibration(Embedded(Dataset("simulated", labels, labels), rows))


def threshold(calibration, gallery, images=1):
    crowd = Crowd.of(gallery, np.arange(len(gallery)))
    return identification_threshold(calibration, crowd, len(gallery), 0.01, images)


def accepted(gallery, limit, huddle=0.0):
    return np.mean(2 - 2 * (draw(999, 10_000, huddle=huddle) @ gallery.T).max(1) <= limit.value)


@pytest.fixture(scope="module")
def calibration():
    return calibrate(draw(100, 300, 5), 5)


@pytest.mark.parametrize("far", [1e-2, 1e-3, 1e-4])
def test_verification_keeps_its_rate_on_new_identities(calibration, far):
    limit = verification_threshold(calibration, far)
    assert far / 2 < np.mean(2 - 2 * draw(1, 2000) @ draw(2, 2000).T <= limit.value) < 1.5 * far
    assert not limit.estimated


@pytest.mark.parametrize("size", [1, 5, 20, 100, 1000, 5000])
def test_the_share_of_strangers_holds_as_the_gallery_grows(calibration, size):
    galleries = [draw(seed, size) for seed in range(3)]
    assert (
        0.004
        < np.mean([accepted(each, threshold(calibration, each)) for each in galleries])
        < 0.016
    )


@pytest.mark.parametrize("size", [20, 100, 1000])
def test_a_gallery_alone_supports_a_threshold(size):
    galleries = [draw(seed, size) for seed in range(20 if size < 1000 else 4)]
    assert 0.002 < np.mean([accepted(each, threshold(None, each)) for each in galleries]) < 0.02
    assert threshold(None, galleries[0]).estimated == (size < 600)
    assert threshold(None, galleries[0][:19]) is None


def test_a_gallery_of_look_alikes_tightens_the_calibration(calibration):
    gallery = draw(0, 300, huddle=1.0)
    assert accepted(gallery, verification_threshold(calibration, 0.01 / 300), huddle=1.0) > 0.3
    assert accepted(gallery, threshold(calibration, gallery), huddle=1.0) < 0.03


def test_an_identity_with_many_images_draws_no_more_strangers(calibration):
    gallery, everywhere = draw(0, 10), draw(1, 200)
    assert accepted(everywhere, threshold(calibration, gallery, images=200)) < 2 * 0.01 / 10


@pytest.mark.parametrize("blur", [0, 0.005])
def test_one_photo_under_two_names_does_not_distort_it(blur):
    gallery = draw(0, 100)
    copies = gallery[:8] + blur * draw(1, 8)
    doubled = np.concatenate([gallery, copies])
    assert threshold(None, doubled).value == pytest.approx(threshold(None, gallery).value, rel=0.1)


def test_ten_identities_give_a_cautious_estimate():
    limits = [verification_threshold(calibrate(draw(seed, 10, 10), 10), 1e-3) for seed in range(20)]
    strangers = 2 - 2 * draw(100, 500) @ draw(101, 500).T
    assert all(limit.estimated for limit in limits)
    assert 5e-5 < np.median([np.mean(strangers <= limit.value) for limit in limits]) < 1.5e-3


def test_a_collapsed_model_gets_no_threshold():
    rows = np.tile(draw(0, 1), (100, 1))
    assert verification_threshold(calibrate(rows, 2), 1e-3) is None
    assert threshold(calibrate(rows, 2), rows) is None
    assert threshold(None, rows) is None
