"""Runs a method that clusters sets on a file of transactions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from consumers.files.decompress import source_name
from streamclust.analysis.columns import with_numbers
from streamclust.analysis.files import read_transactions
from streamclust.analysis.request import Request, Result, with_labels
from streamclust.analysis.summary import SHOWN_CLUSTERS, density_note, roles, sizes_table
from streamclust.cluster.density.dbscan_sets import fit_set_dbscan
from streamclust.cluster.graph.jaccard import component_roots
from streamclust.cluster.graph.thresholds import threshold_for
from streamclust.cluster.mixture.fit import fit_mixture
from streamclust.cluster.points import NOISE, as_floats, renumber
from streamclust.cluster.sets import Sets, distinct_sets
from streamclust.columns.arrays import Bools, Floats, Ints, offsets_of
from streamclust.errors import UserError
from streamclust.report.wording import counted

_DEFAULT_THRESHOLD = 0.8
_SHOWN_ITEMS = 4


class _Found(NamedTuple):
    labels: Ints  # Of each distinct set.
    note: str
    core: Bools | None = None


def cluster_transactions(request: Request) -> Result:
    frame, column = read_transactions(request)
    sets, rows, names = _distinct(frame[column], request)
    used = int(sets.weights.sum())
    if not len(names):
        raise UserError(f"{source_name(request.file)}: there are no items")
    if used < (request.clusters or 1):
        raise UserError(
            f"{source_name(request.file)}: {counted(used, 'transaction')} with a fitting number "
            f"of items cannot make {counted(request.clusters or 1, 'cluster')}"
        )
    method = {"rough": _rough, "interests": _interests, "dbscan": _dbscan}[request.method]
    found = method(sets, request)
    labels = np.append(found.labels, NOISE)[rows]
    columns = {"cluster": pl.Series(labels)}
    if found.core is not None:
        columns["role"] = roles(labels, np.append(found.core, False)[rows])
    notes = [f"Clustered {counted(used, 'transaction')}."]
    if used < len(rows):
        notes.append(
            f"Left out {len(rows) - used:,} with too few or too many items, as cluster -1."
        )
    profile = _profile(sets, found.labels, names)
    sweep = [_sweep(sets, request.sweep)] if request.sweep else []

    def plot(path: Path) -> None:
        from streamclust.report.plots import plot_sets

        plot_sets(profile, sweep[0] if sweep else None, request.method, path)

    labelled = with_labels(with_numbers(frame), **columns)
    return Result(labelled, [*notes, found.note], [profile, *sweep], plot)


def _distinct(lists: pl.Series, request: Request) -> tuple[Sets, Ints, pl.Series]:
    """The distinct sets of an allowed length, each transaction's set or -1, and the item names."""
    lists = lists.cast(pl.List(pl.String)).fill_null([]).list.drop_nulls()
    lengths = lists.list.len()
    items = lists.filter(lengths > 0).explode().drop_nulls()
    names = items.unique(maintain_order=True)
    codes = items.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32)
    sets, rows = distinct_sets(offsets_of(lengths.to_numpy().astype(np.int64)), codes)
    kept = (sets.lengths >= request.min_length) & (sets.lengths <= (request.max_length or np.inf))
    numbers = np.append(np.where(kept, np.cumsum(kept) - 1, NOISE), NOISE)
    return sets.take(np.flatnonzero(kept)), numbers[rows], names


def _rough(sets: Sets, request: Request) -> _Found:
    threshold = request.threshold or _DEFAULT_THRESHOLD
    if request.clusters:
        threshold = threshold_for(sets, request.clusters)
    labels = renumber(component_roots(sets, threshold).astype(np.int64))
    count, shared, largest = _count_clusters(sets, labels)
    note = (
        f"Found {counted(count, 'cluster')} at threshold {threshold:g}: {shared:,} with two or "
        f"more members, and {largest:,} in the largest."
    )
    if count > (request.clusters or count):
        note += " No threshold leaves fewer: these clusters share no item."
    return _Found(labels, note)


def _interests(sets: Sets, request: Request) -> _Found:
    mixture = fit_mixture(sets, request.clusters, seed=request.seed)
    labels = renumber(mixture.assign(sets.offsets, sets.items)[0].astype(np.int64))
    return _Found(labels, f"Found {counted(int(labels.max()) + 1, 'cluster')}.")


def _dbscan(sets: Sets, request: Request) -> _Found:
    fit, labels, core = fit_set_dbscan(sets, request.eps, request.min_samples)
    count = counted(int(labels.max()) + 1, "cluster")
    return _Found(labels, density_note(count, fit.eps, fit.min_samples, request), core)


def _count_clusters(sets: Sets, labels: Ints) -> tuple[int, int, int]:
    """The number of clusters, how many have two or more members, and the size of the largest."""
    sizes = np.bincount(labels, sets.weights)
    return int(np.count_nonzero(sizes)), int(np.sum(sizes >= 2)), int(sizes.max())


def _sweep(sets: Sets, thresholds: tuple[float, ...]) -> pl.DataFrame:
    rows = [
        (threshold, *_count_clusters(sets, component_roots(sets, threshold).astype(np.int64)))
        for threshold in sorted(thresholds)
    ]
    frame = pl.DataFrame(
        rows, ["threshold", "clusters", "with two or more", "largest"], orient="row"
    )
    return frame.with_columns((pl.col("largest") / sets.weights.sum()).alias("largest share"))


def _profile(sets: Sets, labels: Ints, names: pl.Series) -> pl.DataFrame:
    """Each cluster's size and, for the largest few, the common items that set it apart."""
    count = int(labels.max()) + 1
    groups = np.where(labels == NOISE, count, labels)
    sizes = np.bincount(groups, sets.weights, count + 1).astype(np.int64)
    typical, overall = [""] * len(sizes), _item_shares(sets, len(names))
    for group in np.argsort(-sizes, kind="stable")[:SHOWN_CLUSTERS]:
        shares = _item_shares(sets.take(np.flatnonzero(groups == group)), len(names))
        held = np.flatnonzero(shares)
        scores = shares[held] * np.log1p(shares[held] / overall[held])
        top = held[np.argsort(-scores, kind="stable")[:_SHOWN_ITEMS]]
        typical[group] = ", ".join(names.gather(top))
    profile = sizes_table(sizes, "members")
    return profile.with_columns(pl.Series("typical items", typical)).filter(pl.col("members") > 0)


def _item_shares(sets: Sets, count: int) -> Floats:
    uses = np.bincount(sets.items, np.repeat(sets.weights, sets.lengths), count)
    return as_floats(uses / max(sets.weights.sum(), 1))
