import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from tercet.model.preprocessing import Preprocessing

FRAMED, PLAIN = (Preprocessing(32, 32, grey=True, strokes=each) for each in (True, False))


def ring(left, top, side):
    page = Image.new("L", (128, 128), 255)
    ImageDraw.Draw(page).ellipse((left, top, left + side, top + side), outline=0, width=side // 5)
    return page


def gap(crop, first, second):
    return np.abs(crop(first) * 1.0 - crop(second)).mean()


def test_place_and_size_count_for_less_but_still_count():
    for other in (ring(60, 55, 40), ring(30, 30, 70)):
        assert 0 < gap(FRAMED, ring(44, 44, 40), other) < 45
    assert (255.0 - FRAMED(ring(44, 44, 40))).sum() > 2 * (255.0 - PLAIN(ring(44, 44, 40))).sum()


def test_light_ink_is_framed_as_dark_ink_is():
    drawing = ring(10, 60, 40)
    assert 255 - FRAMED(ImageOps.invert(drawing)) * 1.0 == pytest.approx(FRAMED(drawing), abs=1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 2), (50, 50)])
def test_blank_pages_and_single_dots_have_a_crop(shape):
    page = np.full(shape, 200, np.uint8)
    assert (FRAMED(Image.fromarray(page)) == 200).all()
    page[-1, -1] = 0
    assert FRAMED(Image.fromarray(page)).min() < 200
