"""Turns clickstreams into live visitor segments."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamclust.cluster.birch import Birch
    from streamclust.cluster.density_estimators import DBSCAN, OPTICS
    from streamclust.cluster.estimators import (
        Agglomerative,
        Diana,
        KMeans,
        KMedoids,
        ProjectedClustering,
    )
    from streamclust.cluster.interests import InterestMixture
    from streamclust.cluster.rough import RoughClustering
    from streamclust.segmenter import Segmenter

__all__ = [
    "DBSCAN",
    "OPTICS",
    "Agglomerative",
    "Birch",
    "Diana",
    "InterestMixture",
    "KMeans",
    "KMedoids",
    "ProjectedClustering",
    "RoughClustering",
    "Segmenter",
]

# Each is imported on first use, so the command doesn't wait for scikit-learn.
_MODULES = {
    "DBSCAN": "cluster.density_estimators",
    "OPTICS": "cluster.density_estimators",
    "Agglomerative": "cluster.estimators",
    "Birch": "cluster.birch",
    "Diana": "cluster.estimators",
    "InterestMixture": "cluster.interests",
    "KMeans": "cluster.estimators",
    "KMedoids": "cluster.estimators",
    "ProjectedClustering": "cluster.estimators",
    "RoughClustering": "cluster.rough",
    "Segmenter": "segmenter",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        if name == "online":
            return import_module("streamclust.online")
        if name not in _MODULES:
            raise AttributeError(f"module 'streamclust' has no attribute {name!r}")
        return getattr(import_module(f"streamclust.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "online"]
