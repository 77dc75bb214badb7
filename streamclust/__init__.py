"""Turns clickstreams into live visitor segments."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamclust.errors import UserError
    from streamclust.estimators.birch import Birch
    from streamclust.estimators.density import DBSCAN, OPTICS
    from streamclust.estimators.interests import InterestMixture
    from streamclust.estimators.numeric import (
        Agglomerative,
        Diana,
        KMeans,
        KMedoids,
        ProjectedClustering,
    )
    from streamclust.estimators.rough import RoughClustering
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
    "UserError",
]

# Each is imported on first use, so the command doesn't wait for scikit-learn.
_MODULES = {
    "DBSCAN": "estimators.density",
    "OPTICS": "estimators.density",
    "Agglomerative": "estimators.numeric",
    "Birch": "estimators.birch",
    "Diana": "estimators.numeric",
    "InterestMixture": "estimators.interests",
    "KMeans": "estimators.numeric",
    "KMedoids": "estimators.numeric",
    "ProjectedClustering": "estimators.numeric",
    "RoughClustering": "estimators.rough",
    "Segmenter": "segmenter",
    "UserError": "errors",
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
