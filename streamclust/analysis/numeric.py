"""Runs a numeric method on a table."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from consumers.files.decompress import source_name
from streamclust.analysis.columns import PointTable, numeric_table, scaled
from streamclust.analysis.files import is_sessions, read_rows
from streamclust.analysis.request import Request, Result, with_labels
from streamclust.analysis.summary import density_note, roles, sizes_table
from streamclust.cluster.methods import (
    METHODS,
    Centers,
    Clustering,
    Density,
    Options,
    Reachability,
    on_leaves,
)
from streamclust.cluster.points import NOISE, merge_equal, moments
from streamclust.cluster.projected import ProjectedFit, ProjectedRules
from streamclust.columns.arrays import Floats
from streamclust.errors import UserError
from streamclust.report.wording import counted

_AXIS_NAMES = {"none": "{}", "standard": "{}, standardised", "log": "log {}, standardised"}
_DOMINANT_SHARE = 0.9  # A column with this share of the variance all but decides the clusters.


def cluster_table(request: Request) -> Result:
    frame = read_rows(request)
    table = numeric_table(frame, request)
    if (request.clusters or 0) > len(frame):
        raise UserError(
            f"{source_name(request.file)}: {request.clusters} clusters are more than its "
            f"{counted(len(frame), 'row')}"
        )
    scale = request.scale or ("log" if is_sessions(frame) else "none")
    points = scaled(table.values, scale)
    found = _run(points, request)
    labels = {"cluster": pl.Series(found.labels)}
    if isinstance(found.detail, Density) and found.leaves is None:
        labels["role"] = roles(found.labels, found.detail.core)

    def plot(path: Path) -> None:
        from streamclust.report.plots import plot_points

        names = [_AXIS_NAMES[scale].format(name) for name in table.names]
        plot_points(points, names, found, request.method, path)

    notes = [*_input_notes(table, scale, request), *_method_notes(found, request)]
    return Result(with_labels(table.frame, **labels), notes, [_profile(table, found)], plot)


def _run(points: Floats, request: Request) -> Clustering:
    rules = ProjectedRules(request.distance, request.min_relevance, min_share=request.min_share)
    options = Options(
        n_clusters=request.clusters,
        height=request.height,
        eps=request.eps,
        min_samples=request.min_samples,
        threshold=request.threshold or 0.0,
        max_leaves=request.max_leaves,
        rules=rules,
        seed=request.seed,
    )
    weights = np.ones(len(points))
    if request.method == "birch":
        return on_leaves(METHODS[request.then], points, weights, options)
    method = METHODS[request.method]
    if not method.quadratic or len(points) <= request.max_leaves:
        return method.run(points, weights, options)
    # Equal rows are merged first, so a table with few distinct rows fits in the tree exactly.
    points, weights, rows = merge_equal(points, weights)
    found = on_leaves(method, points, weights, options)
    return found._replace(labels=found.labels[rows])


def _input_notes(table: PointTable, scale: str, request: Request) -> Iterator[str]:
    scaling = "" if scale == "none" else f", on the {scale} scale"
    yield f"Clustered {counted(len(table.values), 'row')} by {', '.join(table.names)}{scaling}."
    if table.left_out:
        yield f"Left out as identifiers or not numbers: {', '.join(map(repr, table.left_out))}."
    variances = table.values.var(axis=0)
    unit_free = "projected" in (request.method, request.then)
    if scale == "none" and not unit_free and np.count_nonzero(variances) > 1:
        share = variances.max() / variances.sum()
        if share > _DOMINANT_SHARE:
            yield (
                f"{table.names[variances.argmax()]} has {share:.0%} of the variance; "
                "--scale standard gives the columns an equal say."
            )


def _method_notes(found: Clustering, request: Request) -> Iterator[str]:
    _, detail, leaves = found
    if leaves is not None:
        method = request.then if request.method == "birch" else request.method
        why = "" if request.method == "birch" else "Too many rows to compare every pair: "
        yield (
            f"{why}{method} ran on a CF-tree's leaves ({len(leaves.weights):,}), and each row "
            f"took the label of its nearest {'centre' if isinstance(detail, Centers) else 'leaf'}."
        )
    count = counted(int(found.labels.max()) + 1, "cluster")
    if isinstance(detail, Density | Reachability):
        used = detail.fit if isinstance(detail, Density) else detail
        yield density_note(count, used.eps, used.min_samples, request)
    elif request.clusters is None and request.height is None:
        yield f"Found {count}, the number with the best silhouette."
    elif found.labels.max() + 1 < (request.clusters or 0):
        yield f"Found {count}, not {request.clusters}: the others were left without rows."
    else:
        yield f"Found {count}."


def _profile(table: PointTable, found: Clustering) -> pl.DataFrame:
    """Each cluster's size and means, in the file's units."""
    count = int(found.labels.max()) + 1
    groups = np.where(found.labels == NOISE, count, found.labels)
    sizes, means, _ = moments(table.values, np.ones(len(groups)), groups, count + 1)
    columns = {f"mean {name}": column for name, column in zip(table.names, means.T, strict=True)}
    profile = sizes_table(sizes.astype(np.int64), "rows").with_columns(**columns)
    if isinstance(found.detail, ProjectedFit):
        names = np.array(table.names)
        subspaces = [", ".join(names[chosen]) for chosen in found.detail.subspaces[:count]]
        profile = profile.with_columns(subspace=pl.Series([*subspaces, ""]))
    return profile.filter(pl.col("rows") > 0)
