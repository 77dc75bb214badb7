"""The picture of each method, for `streamclust cluster --plot`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streamclust.cluster.hierarchy import Dendrogram
from streamclust.cluster.methods import Centers, Clustering, Density, Reachability
from streamclust.cluster.points import NOISE, moments
from streamclust.cluster.projected import ProjectedFit
from streamclust.columns.arrays import Floats, Ints

_PALETTE = np.array([color for color in mpl.color_sequences["tab10"] if len(set(color)) > 1])
_GREY = (0.7, 0.7, 0.7)
_MAX_DOTS = 20_000
_MAX_RINGS = 200
_MAX_BRANCHES = 60
_MAX_BARS = 12
_MAX_FEATURES = 24

_STYLE: Any = {
    "text.parse_math": False,  # Names come from the user's file.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
}


def plot_points(
    points: Floats, names: list[str], found: Clustering, method: str, path: Path
) -> None:
    """A scatter plot and, beside it, what the method's own result shows."""
    detail = found.detail
    unit = "rows" if found.leaves is None else "leaves"
    has_own = isinstance(detail, ProjectedFit | Reachability | Dendrogram)
    with _figure(1 + has_own, path) as panels:
        panels[0].set_title(method)
        _scatter(panels[0], points, names, found)
        if isinstance(detail, ProjectedFit):
            _relevance(panels[1], detail, names)
        elif isinstance(detail, Reachability):
            _reachability(panels[1], detail, unit)
        elif isinstance(detail, Dendrogram):
            labels = found.labels if found.leaves is None else found.leaves.labels
            _dendrogram(panels[1], detail, labels, unit)


def plot_sets(profile: pl.DataFrame, sweep: pl.DataFrame | None, method: str, path: Path) -> None:
    """The largest clusters with their typical items, and a sweep of thresholds if given."""
    with _figure(1 + (sweep is not None), path) as panels:
        top = profile.sort("members", descending=True, maintain_order=True)[:_MAX_BARS]
        labels = top["cluster"].cast(pl.Int64, strict=False).fill_null(NOISE).to_numpy()
        axes = panels[0]
        axes.barh(top["cluster"], top["members"], color=_colors(labels), alpha=0.4)
        for row, items in enumerate(top["typical items"]):
            axes.text(0, row, f" {_short(items, 64)}", va="center", size=8, in_layout=False)
        axes.invert_yaxis()
        axes.set(title=f"{method}: the largest clusters", xlabel="transactions", ylabel="cluster")
        if sweep is not None:
            _sweep(panels[1], sweep)


@contextmanager
def _figure(panels: int, path: Path) -> Iterator[list[Axes]]:
    with mpl.rc_context(_STYLE):
        figure = Figure((4.8 * panels, 3.8), dpi=110, layout="constrained")
        yield list(figure.subplots(1, panels, squeeze=False)[0])
        figure.savefig(path)


def _colors(labels: Ints) -> Any:
    return np.where((labels == NOISE)[:, None], _GREY, _PALETTE[labels % len(_PALETTE)])


def _short(text: str, length: int = 32) -> str:
    text = "".join(filter(str.isprintable, text))
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _telling_axes(points: Floats, labels: Ints) -> Ints:
    """The two columns in which the clusters differ most, in the table's order."""
    sizes, _, variances = moments(points, np.ones(len(points)), labels + 1, int(labels.max()) + 2)
    whole = points.var(axis=0)
    within = np.average(variances, axis=0, weights=sizes)
    unexplained = np.divide(within, whole, out=np.full(len(whole), 2.0), where=whole > 0)
    return np.sort(np.argsort(unexplained, kind="stable")[:2])


def _scatter(axes: Axes, points: Floats, names: list[str], found: Clustering) -> None:
    labels, detail, leaves = found
    rings = leaves if leaves and len(leaves.labels) <= _MAX_RINGS else None
    chosen = _telling_axes(points, labels)

    def place(spots: Floats, clusters: Ints) -> tuple[Any, Any]:
        return spots[:, chosen[0]], spots[:, chosen[1]] if len(chosen) > 1 else clusters

    rows = np.random.default_rng(0).permutation(len(points))[:_MAX_DOTS]
    size = float(np.clip(8000 / len(rows), 2, 30))
    edges = faces = _colors(labels[rows]) if rings is None else (_colors(labels[rows]) + 1) / 2
    if isinstance(detail, Density) and leaves is None:
        faces = np.where((detail.core | (labels == NOISE))[rows, None], faces, 1.0)
        axes.set_title("core filled, border hollow, noise grey", loc="right", size=8)
    axes.scatter(*place(points[rows], labels[rows]), size, faces, edgecolors=edges, linewidths=0.5)
    if rings is not None:
        sizes = 4 + 200 * rings.weights / rings.weights.max()
        spots = place(rings.means, rings.labels)
        axes.scatter(*spots, sizes, "none", edgecolors="black", linewidths=0.7)
        axes.set_title("rings: leaves, by weight", loc="right", size=8)
    if isinstance(detail, Centers):
        spots = place(detail.centers, np.arange(len(detail.centers)))
        axes.scatter(*spots, 60, "black", marker="X", edgecolors="white", linewidths=0.8)
    axes.set_xlabel(_short(names[chosen[0]], 60))
    axes.set_ylabel(_short(names[chosen[1]], 60) if len(chosen) > 1 else "cluster")
    if 0 <= labels.max() < len(_PALETTE):
        for cluster in range(int(labels.max()) + 1):
            axes.scatter([], [], 20, [_PALETTE[cluster]], label=str(cluster))
        axes.legend(title="cluster", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _relevance(axes: Axes, fit: ProjectedFit, names: list[str]) -> None:
    relevance, subspaces = fit.relevance[: fit.count].T, fit.subspaces[: fit.count].T
    shown = np.sort(np.argsort(-relevance.max(axis=1, initial=0), kind="stable")[:_MAX_FEATURES])
    axes.set(title="Relevance (bold: in the subspace)", xlabel="cluster")
    if not fit.count:
        return
    axes.imshow(relevance[shown], cmap="Blues", vmin=0, vmax=2, aspect="auto")
    axes.set_yticks(range(len(shown)), [_short(names[feature]) for feature in shown])
    if fit.count <= _MAX_BARS:
        axes.set_xticks(range(fit.count))
        for (row, cluster), value in np.ndenumerate(relevance[shown]):
            weight = "bold" if subspaces[shown[row], cluster] else "normal"
            axes.text(
                cluster, row, f"{value:z.2f}", ha="center", va="center", size=7, weight=weight
            )


def _reachability(axes: Axes, detail: Reachability, unit: str) -> None:
    ordering, eps, _ = detail
    heights = ordering.reachability[ordering.order]
    top = 1.1 * np.max(heights, initial=eps, where=heights <= 5 * eps)
    labels, steps = ordering.cut_at(eps)[ordering.order], np.arange(len(heights) + 1)
    for run in np.split(steps[:-1], np.flatnonzero(np.diff(labels)) + 1):
        color = _colors(labels[run[:1]])[0]
        axes.stairs(heights[run].clip(max=top), steps[run[0] : run[-1] + 2], fill=True, color=color)
    axes.axhline(eps, color="black", linestyle="--", linewidth=0.8)
    axes.set(title=f"Reachability, cut at {eps:g}", xlabel=f"{unit}, in order", ylim=(0, top))


def _dendrogram(axes: Axes, tree: Dendrogram, labels: Ints, unit: str) -> None:
    from scipy.cluster.hierarchy import dendrogram

    axes.set(title="Dendrogram", ylabel="height")
    if not tree.heights.any():
        return
    clusters = labels.tolist()  # Then of each merge, or noise if it joins different ones.
    for left, right in tree.merges[:, :2].astype(int):
        clusters.append(clusters[left] if clusters[left] == clusters[right] else NOISE)
    colors = [mpl.colors.to_hex(tuple(color)) for color in _colors(np.array(clusters))]
    whole = len(labels) <= _MAX_BRANCHES
    dendrogram(
        tree.merges,
        _MAX_BRANCHES,
        "lastp",
        labels=np.arange(len(labels)) + 1,
        no_labels=not whole,
        leaf_font_size=7,
        leaf_rotation=90 * (len(labels) > 20),
        link_color_func=colors.__getitem__,
        ax=axes,
    )
    axes.set_xlabel(unit if whole else f"the top {_MAX_BRANCHES} branches")


def _sweep(axes: Axes, sweep: pl.DataFrame) -> None:
    count_color, share_color = (tuple(color) for color in _PALETTE[:2])
    axes.plot(sweep["threshold"], sweep["clusters"], "o-", color=count_color)
    axes.set(title="Sweep", xlabel="threshold", ylim=(0, None))
    axes.set_ylabel("clusters", color=count_color)
    shares = axes.twinx()
    shares.plot(sweep["threshold"], 100 * sweep["largest share"], "s-", color=share_color)
    shares.set_ylim(0, 105)
    shares.set_ylabel("largest cluster's share (%)", color=share_color)
