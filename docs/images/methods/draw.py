"""Draws the pictures of methods.md from generated data: `python docs/images/methods/draw.py`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from PIL import Image
from sklearn.datasets import make_blobs, make_moons

from streamclust.cli.cluster import cluster

TOPICS = {
    "camping": ["tent", "stove", "lamp", "mat", "pack", "flask", "map", "knife"],
    "skiing": ["skis", "wax", "poles", "goggles", "helmet", "gloves", "boots", "pass"],
    "cycling": ["bike", "pump", "lock", "bell", "tyre", "chain", "light", "rack"],
    "swimming": ["towel", "cap", "fins", "float", "mask", "suit", "plugs", "bag"],
}

PICTURES = {
    "projected": "projected subspaces.csv",
    "dbscan": "dbscan moons.csv --eps 0.12 --min-samples 10",
    "optics": "optics moons.csv --eps 0.12 --min-samples 10",
    "kmeans": "kmeans clumps.csv",
    "birch": "birch clumps.csv --max-leaves 60",
    "average": "average few.csv -k 4",
    "rough": "rough baskets.txt --threshold 0.6 --sweep 0.3,0.4,0.5,0.6,0.7,0.8,0.9",
    "interests": "interests baskets.txt",
}


def write_inputs(folder):
    random = np.random.default_rng(0)
    subspaces = random.random((900, 5))
    for group, (tight, center) in enumerate([([0, 1], 0.25), ([1, 2], 0.75), ([0, 3], 0.8)]):
        subspaces[group::3, tight] = random.normal(center, 0.04, (300, 2))
    moons = make_moons(700, noise=0.06, random_state=0)[0]
    centers = [[0, 0], [7, 1], [2, 7], [9, 8]]
    clumps = make_blobs(2000, centers=centers, cluster_std=1.1, random_state=0)[0]
    tables = {
        "subspaces": subspaces,
        "moons": np.vstack([moons, random.uniform([-1.3, -0.8], [2.3, 1.3], (60, 2))]),
        "clumps": clumps,
        "few": clumps[:24],
    }
    for name, points in tables.items():
        columns = ["x", "y"] if points.shape[1] == 2 else list("abcde")
        pl.DataFrame(points, columns).write_csv(folder / f"{name}.csv")
    stock = np.array(list(TOPICS.values()))
    baskets = [
        [*random.choice(stock[topic], random.integers(2, 6)), *random.choice(stock.ravel(), strays)]
        for topic, strays in zip(
            random.choice(4, 800, p=[0.4, 0.3, 0.2, 0.1]), random.poisson(0.3, 800), strict=True
        )
    ]
    (folder / "baskets.txt").write_text("\n".join(map(" ".join, baskets)))


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder)
        for picture, command in PICTURES.items():
            method, file, *options = command.split()
            path = Path(__file__).with_name(f"{picture}.png")
            options += ["--out", str(folder / "labels.csv"), "--plot", str(path)]
            cluster([method, str(folder / file), *options], standalone_mode=False)
            Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(
                path, optimize=True
            )
