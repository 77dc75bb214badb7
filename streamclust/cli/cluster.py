"""`streamclust cluster`."""

import math
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from streamclust.cli.options import PATH
from streamclust.replay.paths import written_input

_TABLE = ("columns", "ignore", "scale")
_SETS = ("items", "by", "min_length", "max_length")
_COUNT = ("clusters", "seed")
_DENSITY = ("eps", "min_samples")
_HIERARCHY = (*_TABLE, *_COUNT, "height", "max_leaves")

# The options that each method reads.
METHOD_OPTIONS = {
    "projected": (*_TABLE, *_COUNT, "distance", "min_relevance", "min_share"),
    "dbscan": (*_TABLE, *_DENSITY, "metric"),
    "birch": (*_TABLE, "threshold", "max_leaves", "then"),
    "optics": (*_TABLE, *_DENSITY, "max_leaves"),
    "kmeans": (*_TABLE, *_COUNT),
    "kmedoids": (*_TABLE, *_COUNT, "max_leaves"),
    **dict.fromkeys(("single", "complete", "average", "diana"), _HIERARCHY),
    "rough": (*_SETS, "clusters", "threshold", "sweep"),
    "interests": (*_SETS, *_COUNT),
}
_SET_METHODS = ("rough", "interests")
_SECOND_PHASES = [name for name in METHOD_OPTIONS if name not in ("birch", *_SET_METHODS)]
_PICTURES = (".png", ".svg", ".pdf")


class _Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is not finite", param, ctx)


_POSITIVE = _Number(0, min_open=True)
_SHARE = _Number(0, 1)
_AT_LEAST_ONE = click.IntRange(1)


def _encoding(text: str) -> str:
    from streamclust.settings.input import encoding_name

    try:
        return encoding_name(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _names(ctx: click.Context, param: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for names in lists for name in names.split(","))


def _thresholds(
    ctx: click.Context, param: click.Parameter, lists: tuple[str, ...]
) -> tuple[float, ...]:
    kind = _Number(0, 1, min_open=True)
    return tuple(kind.convert(number, param, ctx) for number in _names(ctx, param, lists))


@click.command(context_settings={"show_default": True})
@click.argument("method", type=click.Choice(list(METHOD_OPTIONS), False), metavar="METHOD")
@click.argument("file", type=PATH)
@click.option(
    "--out",
    type=PATH,
    required=True,
    metavar="FILE",
    help="Write the rows with their cluster: .csv, .parquet or .jsonl.",
)
@click.option("--plot", type=PATH, metavar="FILE", help="Save a picture: .png, .svg or .pdf.")
@click.option(
    "-k",
    "--clusters",
    type=_AT_LEAST_ONE,
    metavar="N",
    help="How many clusters to find. By default the method chooses.",
)
@click.option(
    "--encoding",
    type=_encoding,
    default="utf-8",
    metavar="NAME",
    help="Of a text file, such as utf-16 or windows-1252.",
)
@click.option(
    "--header-lines",
    type=click.IntRange(0),
    metavar="N",
    help="How many lines are above the data. In a table, the last of them names the columns.",
)
@click.option(
    "--columns",
    multiple=True,
    callback=_names,
    metavar="A,B",
    help="Cluster on these columns, not on all with numbers.",
)
@click.option(
    "--ignore", multiple=True, callback=_names, metavar="A,B", help="Leave these columns out."
)
@click.option(
    "--scale",
    type=click.Choice(["none", "standard", "log"]),
    help="How to scale the columns. By default none, but log for sessions.",
)
@click.option("--height", type=_Number(0), metavar="X", help="Cut a hierarchy at this height.")
@click.option(
    "--eps",
    type=_POSITIVE,
    metavar="X",
    help="dbscan, optics: the radius of a neighbourhood. By default it is suggested.",
)
@click.option(
    "--min-samples",
    type=_AT_LEAST_ONE,
    metavar="N",
    help="dbscan, optics: the rows within eps of a core row. By default 1%, at least 10.",
)
@click.option(
    "--metric",
    type=click.Choice(["euclidean", "jaccard"]),
    default="euclidean",
    help="dbscan: jaccard clusters transactions.",
)
@click.option(
    "--distance",
    type=click.Choice(["likelihood", "euclidean"]),
    default="likelihood",
    help="projected: how a row is compared with a cluster.",
)
@click.option(
    "--min-relevance",
    type=_SHARE,
    default=0.5,
    metavar="X",
    help="projected: the relevance that puts a column in a subspace.",
)
@click.option(
    "--min-share",
    type=_SHARE,
    default=0.0,
    metavar="X",
    help="projected: a cluster with a smaller share of the rows is noise.",
)
@click.option(
    "--threshold",
    type=_Number(0),
    metavar="X",
    help="rough: the least similarity (0.8). birch: a leaf's radius at first (0).",
)
@click.option(
    "--then",
    type=click.Choice(_SECOND_PHASES),
    default="kmeans",
    metavar="METHOD",
    help="birch: the method for the leaves.",
)
@click.option(
    "--max-leaves",
    type=click.IntRange(1, 15_000),
    default=3000,
    metavar="N",
    help="The size of the CF-tree, which quadratic methods use for more rows than this.",
)
@click.option("--items", metavar="COLUMN", help="Take transactions from this column of a table.")
@click.option("--by", metavar="COLUMN", help="Rows equal in this column are one transaction.")
@click.option(
    "--min-length",
    type=_AT_LEAST_ONE,
    default=1,
    metavar="N",
    help="Leave out transactions with fewer distinct items.",
)
@click.option("--max-length", type=_AT_LEAST_ONE, metavar="N", help="Leave out those with more.")
@click.option(
    "--sweep",
    multiple=True,
    callback=_thresholds,
    metavar="X,Y",
    help="rough: also count the clusters at these thresholds.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Fixes the random choices.",
)
def cluster(out: Path, plot: Path | None, **options: Any) -> None:
    """Run one clustering method on a table, on transactions or on sessions.

    \b
    METHOD, for columns of numbers:
      projected, dbscan, birch, optics, kmeans, kmedoids,
      single, complete, average, diana
    and for sets of items:
      rough, interests, dbscan --metric jaccard

    FILE is CSV, Parquet or JSON Lines, or has a transaction on each line. It may be compressed.
    """
    on_sets = options["method"] in _SET_METHODS or options["metric"] == "jaccard"
    _check_options(options, on_sets)
    _check_paths(options["file"], out, plot)

    from streamclust.analysis.baskets import cluster_transactions
    from streamclust.analysis.numeric import cluster_table
    from streamclust.analysis.request import Request
    from streamclust.analysis.summary import show
    from streamclust.output.tables import TableWriter

    with TableWriter(out) as writer:  # Refuses a bad name before the work.
        result = (cluster_transactions if on_sets else cluster_table)(Request(**options))
        writer.write(result.labelled)
    show(result)
    if plot:
        result.plot(plot)


def _check_options(options: dict[str, Any], on_sets: bool) -> None:
    """Refuse options that the method would ignore, that conflict, or that are out of range."""
    method, source = options["method"], click.get_current_context().get_parameter_source
    given = {name for name in options if source(name) is ParameterSource.COMMANDLINE}
    usable = {"method", "file", "encoding", "header_lines", "seed", *METHOD_OPTIONS[method]}
    if method == "birch":
        usable |= set(METHOD_OPTIONS[options["then"]]) - {"metric"}
    elif method == "dbscan" and on_sets:
        usable = usable - set(_TABLE) | set(_SETS)
    for name in sorted(given - usable):
        raise click.UsageError(f"--{name.replace('_', '-')} does not apply to {method}")
    rival = "threshold" if on_sets else "height"
    if {"clusters", rival} <= given:
        raise click.UsageError(f"give --clusters or --{rival}, not both")
    if options["min_length"] > (options["max_length"] or math.inf):
        raise click.UsageError("--min-length is more than --max-length")
    if on_sets and "threshold" in given and not 0 < options["threshold"] <= 1:
        raise click.UsageError("--threshold is a similarity: above 0 and at most 1")
    if on_sets and "eps" in given and options["eps"] >= 1:
        raise click.UsageError("--eps is a Jaccard distance: it must be below 1")


def _check_paths(file: Path, out: Path, plot: Path | None) -> None:
    for option, path in (("--out", out), ("--plot", plot)):
        if path and written_input([file], [path]):
            raise click.UsageError(f"{option} would replace FILE")
    if plot and plot.suffix.lower() not in _PICTURES:
        raise click.UsageError(f"--plot must end in {', '.join(_PICTURES)}")
    if plot and not plot.parent.is_dir():
        raise click.UsageError(f"--plot: the folder {plot.parent} does not exist")
