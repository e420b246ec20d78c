import pytest

from tercet import ImageError
from tercet.data import batches


@pytest.mark.parametrize("count", [0, 1, 5, 64, 700])
@pytest.mark.parametrize("tiny_seconds", [0, 1])
def test_results_and_errors_come_in_order(count, tiny_seconds, monkeypatch):
    def prepare(number):
        if number % 7 == 3:
            raise ImageError(str(number), "it is unlucky")
        return number

    monkeypatch.setattr(batches, "TINY_SECONDS", tiny_seconds)
    found = [each for batch in batches.in_batches(prepare, range(count)) for each in batch]
    expected = [str(number) if number % 7 == 3 else number for number in range(count)]
    assert [getattr(each, "path", each) for each in found] == expected
