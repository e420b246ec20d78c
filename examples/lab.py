"""What the labs share: their two options, and saving a picture."""

import argparse
import sys
from pathlib import Path

import matplotlib.pyplot as plt

GREEN, YELLOW, RED = "#1b7f79", "#d9a404", "#c8553d"

parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
parser.add_argument("--small", action="store_true", help="only enough to see that it runs")
parser.add_argument("--picture", default=f"{Path(sys.argv[0]).stem}.png")
options = parser.parse_args()


def panels(count):
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    return plt.subplots(1, count, figsize=(4.4 * count, 3.6), layout="constrained")[1]


def save():
    plt.savefig(options.picture, dpi=90)
    print(f"The picture is in {options.picture}.")
