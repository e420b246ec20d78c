"""Thresholds for a gallery of the very identities that a model was trained on."""

from dataclasses import replace

import numpy as np

import tercet
from tercet.data.dataset import Dataset
from tercet.evaluation.calibration import fit_calibration
from tercet.model.embedded import Embedded
from tercet.model.impostors import Impostors
from tercet.model.quality import Photos


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def photos_of(centres, random, each=4):
    return unit(centres[:, None] + 0.05 * random.standard_normal((len(centres), each, 8)))


def embedded(photos):
    labels = np.arange(len(photos)).repeat(photos.shape[1]).astype(str).tolist()
    return Embedded(Dataset("simulated", labels, labels), photos.reshape(-1, 8))


def pushed_apart(centres):
    for _ in range(50):
        centres = unit(centres - 0.1 * np.exp(4 * (centres @ centres.T - 1)) @ centres)
    return centres


def strangers_named(calibration, enrolled, strangers):
    count = len(enrolled)
    gallery = Photos(np.arange(count), enrolled, np.full((count, 1), np.nan))
    impostors = Impostors([gallery], count, calibration)
    scales = np.concatenate([each.scales for each in impostors.templates(gallery)])
    nearest = ((2 - 2 * strangers @ enrolled[:, 0].T) / scales).min(1)
    return (nearest <= impostors.threshold(0.01, count).value).mean()


def test_new_photos_of_learned_identities_keep_the_rate():
    rates = []
    for random in map(np.random.default_rng, range(20)):
        learned, held_out, strangers = (
            unit(random.standard_normal((n, 8))) for n in (30, 14, 4000)
        )
        learned = pushed_apart(learned)
        found = fit_calibration(*(embedded(photos_of(e, random)) for e in (held_out, learned)))
        trial = photos_of(learned, random, 1), strangers
        rates.append([strangers_named(e, *trial) for e in (found, replace(found, learned=None))])
    knowing, unaware = np.mean(rates, 0)
    assert 0.005 < knowing < 0.02  # the factor of two that the docs allow
    assert unaware > 0.05


def test_train_and_calibrate_record_them_and_the_model_keeps_that(model, symbols, tmp_path):
    again = tercet.Embedder.load(tercet.calibrate(symbols, model, tmp_path / "again").model)
    assert model.calibration.learned.at(0.1) > 0
    assert np.isclose(*(e.calibration.learned.at(0.1) for e in (model, again)), rtol=0.1)
