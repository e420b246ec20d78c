import json
import signal
from pathlib import Path

import pytest

import tercet

RUN = {"samples": 3200, "margin": "0.2,0.4", "size": 16, "device": "cpu"}


class KilledError(Exception):
    pass


def at(margin, number, action):
    return lambda step: action() if (step.margin, step.step) == (margin, number) else None


def die():
    raise KilledError


def logged(result):
    lines = map(json.loads, Path(result.log).read_text().splitlines())
    return [{**line, "seconds": 0} for line in lines]


@pytest.mark.parametrize("moment", [(0.2, 2), (0.2, 13), (0.4, 1), (0.4, 17)])
def test_a_resumed_run_equals_one_that_was_never_stopped(train, symbols, tmp_path, moment):
    with pytest.raises(KilledError):
        train(symbols, callback=at(*moment, die), **RUN)
    resumed, config = train(
        symbols, resume=True, overwrite=False, callback=(again := []).append, **RUN
    )
    steps = logged(resumed)
    assert not (tmp_path / "model-checkpoint.pt").exists()
    assert len(again) == {2: 40, 13: 30, 1: 20, 17: 5}[moment[1]]
    whole, expected = train(symbols, **RUN)
    assert (config["weights"], steps) == (expected["weights"], logged(whole))


def test_ctrl_c_leaves_a_model_and_can_be_resumed(train, symbols, tmp_path):
    expected = train(symbols, **RUN)[1]["weights"]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    press = at(0.2, 7, lambda: signal.raise_signal(signal.SIGINT))
    result, config = train(symbols, callback=press, **RUN)
    assert (result.ending, result.samples, config["protocol"]["run"]["kept"] > 0) == (
        "interrupted",
        1280,
        True,
    )
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert train(symbols, resume=True, overwrite=False, **RUN)[1]["weights"] == expected


def test_a_checkpoint_is_neither_dropped_nor_misapplied(train, symbols, unseen, tmp_path):
    with pytest.raises(KilledError):
        train(symbols, callback=at(0.2, 7, die), **RUN)
    cases = [
        (symbols, {"overwrite": False}, "Pass --resume"),
        (symbols, {"resume": True, "size": 24}, "--size was 16, and would now be 24"),
        (unseen, {"resume": True}, "Cannot resume"),
    ]
    for data, settings, message in cases:
        with pytest.raises(tercet.TercetError, match=message):
            train(data, **RUN | settings)
    checkpoint = tmp_path / "model-checkpoint.pt"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-99])
    with pytest.raises(tercet.TercetError, match="damaged"):
        train(symbols, resume=True, **RUN)
