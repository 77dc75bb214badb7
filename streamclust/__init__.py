"""Turns clickstreams into live visitor segments.

The library is `Segmenter`, the estimators named here, and the river clusterers in `online`. Only
`Segmenter.read` imports the package `consumers`, so the rest works in a project that has its own
module of that name.
The command starts in `cli.main`, and pyproject.toml says which package may import which.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamclust.errors import UserError as UserError
    from streamclust.estimators.birch import Birch as Birch
    from streamclust.estimators.density import DBSCAN as DBSCAN
    from streamclust.estimators.density import OPTICS as OPTICS
    from streamclust.estimators.interests import InterestMixture as InterestMixture
    from streamclust.estimators.numeric import Agglomerative as Agglomerative
    from streamclust.estimators.numeric import Diana as Diana
    from streamclust.estimators.numeric import KMeans as KMeans
    from streamclust.estimators.numeric import KMedoids as KMedoids
    from streamclust.estimators.numeric import ProjectedClustering as ProjectedClustering
    from streamclust.estimators.rough import RoughClustering as RoughClustering
    from streamclust.segmenter import Segmenter as Segmenter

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

# Type checkers must not see `__getattr__`, or they would accept any misspelt name.
if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name == "online":
            return import_module("streamclust.online")
        if name not in _MODULES:
            raise AttributeError(f"module 'streamclust' has no attribute {name!r}")
        return getattr(import_module(f"streamclust.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*_MODULES, "online"]
