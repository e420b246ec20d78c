"""Finding and aligning faces beside face_recognition's way, and a cold start.

    python benchmarks/face_speed.py LFW GALLERY

face_recognition decodes with Pillow, and then calls dlib's HOG detector and landmarks. It is given
its fastest setting, with no upsampling and five landmarks. Both sides have one thread. The large
photos are LFW's, enlarged to 12 megapixels. GALLERY is one that was made with an ONNX face model.
"""

import argparse
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import cv2
import dlib
import numpy as np
from PIL import Image
from timing import figure, header, race, row

from tercet.model.preprocessing import Preprocessing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path)
    parser.add_argument("gallery")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    ours, detect = Preprocessing(112, 112, faces=True), dlib.get_frontal_face_detector()
    models = Path(find_spec("face_recognition_models").origin).parent / "models"
    landmarks = dlib.shape_predictor(str(models / "shape_predictor_5_face_landmarks.dat"))

    def theirs(path):
        pixels = np.array(Image.open(path).convert("RGB"))
        return [dlib.get_face_chip(pixels, landmarks(pixels, box)) for box in detect(pixels, 0)]

    small = sorted(options.lfw.glob("*/*.jpg"))[::100]
    with tempfile.TemporaryDirectory() as scratch:
        large = [Path(scratch, path.name) for path in small[:4]]
        for source, path in zip(small, large, strict=False):
            Image.open(source).crop((0, 31, 250, 219)).resize((4000, 3000)).save(path, quality=92)
        header("photos", "tercet, ms each", "face_recognition", "lead")
        for name, paths in (("LFW", small), ("12 megapixels", large)):
            contestants = {
                "ours": lambda paths=paths: [ours.crops(path, "all") for path in paths],
                "theirs": lambda paths=paths: [theirs(path) for path in paths],
            }
            times = [1e3 * each / len(paths) for each in race(contestants, seconds=3).values()]
            row(name, *map(figure, times), f"{figure(times[1] / times[0])}×")

    def command(*words):
        return lambda: subprocess.run(
            [sys.executable, *map(str, words)], check=True, capture_output=True
        )

    times = race(
        {
            "ours": command("-m", "tercet", "identify", options.gallery, small[0]),
            "torch": command("-c", "import torch"),
        },
        seconds=5,
    )
    header("`tercet identify`, s", "`import torch`, s", "ratio")
    row(*map(figure, times.values()), figure(times["ours"] / times["torch"]))


if __name__ == "__main__":
    main()
