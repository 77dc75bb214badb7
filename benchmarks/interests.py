"""How well interests predict a hidden page, and what they are like on a real shop.

Every fifth session is held out. Those of 2 to 50 distinct pages have one hidden, and are grouped
by the rest. A hit is when it is among the group's 10 most visited pages that they don't show.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.page_sets import as_arrays, read_transactions
from streamclust import InterestMixture
from streamclust.segments.learner_kinds import DraftingLearner
from tests.segments.teaching import new_learner, sessions_of, teach

GROUPS = 20
SEEDS = range(5)

REQUEST = re.compile(
    r'(?m)^(\S+) .*?\[(\d+)/\S+?:(\d+):(\d+):(\d+) .*?"\S+ +([^\s?]+).*" [23]\d\d '
)
ASSET = re.compile(r"(?i)\.(gif|jpe?g|xbm|png|bmp|ico|css|js)$")


def nasa_sessions(data):
    """By host with a gap of 30 minutes, without assets and failures, and the pages' names."""
    sessions, latest, codes = [], {}, {}
    for part in sorted(data.glob("logs/nasa/*.gz")):
        lines = REQUEST.findall(gzip.decompress(part.read_bytes()).decode("latin-1"))
        for host, day, hour, minute, second, page in lines:
            if not ASSET.search(page):
                time = ((int(day) * 24 + int(hour)) * 60 + int(minute)) * 60 + int(second)
                last, session = latest.get(host, (-np.inf, None))
                if time - last > 1800:
                    sessions.append(session := [])
                session.append(codes.setdefault(page, len(codes)))
                latest[host] = time, session
    return sessions, [*codes]


def as_matrix(rows, width):
    offsets, items = as_arrays(rows)
    return csr_array((np.ones(len(items)), items, offsets.astype(np.int32)), (len(rows), width))


def no_groups(known, shown, seed):
    return np.zeros(known.shape[0], int), np.zeros(shown.shape[0], int)


def tfidf_kmeans(known, shown, seed):
    weigh = TfidfTransformer().fit(known).transform
    model = KMeans(GROUPS, random_state=seed).fit(weigh(known))
    return model.labels_, model.predict(weigh(shown))


def nmf(known, shown, seed):
    model = NMF(GROUPS, random_state=seed, tol=0.01)
    return model.fit_transform(known).argmax(axis=1), model.transform(shown).argmax(axis=1)


def plain_mixture(known, shown, seed):
    shares = np.random.default_rng(seed).dirichlet(np.full(GROUPS, 0.1), known.shape[0])
    for _ in range(30):
        counts = known.T @ shares + 0.02
        logs, priors = np.log(counts / counts.sum(axis=0)), np.log(shares.sum(axis=0) + 1)
        shares = softmax(known @ logs + priors, axis=1)
    return shares.argmax(axis=1), (shown @ logs + priors).argmax(axis=1)


def mixture(known, shown, seed, count=GROUPS):
    model = InterestMixture(count, random_state=seed).fit(known)
    return model.labels_, model.predict(shown)


def model_interests(names, known, shown, seed):
    """What a replay's Model gives, with the default settings for interests."""
    settings = {"pages.collapse_ids": False, "filters.enabled": False}

    def as_sessions(matrix):
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        seconds = 1_800_000_000 + rows + 10 * (np.arange(len(rows)) - matrix.indptr[rows])
        urls = pl.Series(names)[matrix.indices]
        events = pl.DataFrame({"visitor_id": rows, "timestamp": seconds, "url": urls})
        return sessions_of(events.sort("timestamp"), settings)

    def labels(matrix):
        found, sessions = np.full(matrix.shape[0], -1), as_sessions(matrix)
        visitors = [*map(int, sessions.visitors.to_list())]
        found[visitors] = learner.model.label(sessions)["interest"]
        return found

    learner = new_learner(settings, DraftingLearner)
    list(teach(learner, as_sessions(known), batch=20_000))
    return labels(known), labels(shown)


METHODS = {
    "No groups": no_groups,
    "TF-IDF + k-means": tfidf_kmeans,
    "NMF": nmf,
    "Mixture by plain EM": plain_mixture,
    "`InterestMixture(20)`": mixture,
    "`InterestMixture()`": partial(mixture, count="auto"),
}


def hit_rate(rows, method, seed):
    rows, random = [list(dict.fromkeys(row)) for row in rows], np.random.default_rng(seed)
    width = 1 + max(max(row, default=0) for row in rows)
    known = as_matrix([row for number, row in enumerate(rows) if number % 5], width)
    shown = [row for row in rows[::5] if 2 <= len(row) <= 50]
    hidden = [row.pop(random.integers(len(row))) for row in shown]
    labels, groups = method(known, as_matrix(shown, width), seed)

    everyone = known.sum(axis=0)
    visits = [known[labels == group].sum(axis=0) for group in range(max(*labels, *groups) + 1)]
    # The last group is for sessions without one. The site's own order breaks ties.
    tops = [np.lexsort((-everyone, -counts))[:60].tolist() for counts in [*visits, everyone]]
    return np.mean(
        [
            page in [top for top in tops[group] if top not in row][:10]
            for row, page, group in zip(shown, hidden, groups, strict=True)
        ]
    )


def hidden_pages(data, methods=METHODS):
    sets = {"NASA, filtered": nasa_sessions(data)}
    for name in ("BMS-WebView-1", "Kosarak subset"):
        rows = read_transactions(data, name)
        sets[name] = rows, [f"/{page}" for page in range(1 + max(map(max, rows)))]
    print(f"| Set | {' | '.join(methods)} | A Model |\n|---|{'--:|' * (len(methods) + 1)}")
    for name, (rows, pages) in sets.items():
        compared = [*methods.values(), partial(model_interests, pages)]
        rates = [[hit_rate(rows, method, seed) for seed in SEEDS] for method in compared]
        print(f"| {name} | {' | '.join(f'{np.mean(row):.3f}' for row in rates)} |", flush=True)


def replayed(files, out, *options):
    """The names of the interests by id after a replay, and the interest of each session so far."""
    command = [sys.executable, "-m", "streamclust", "replay", *files, "--out", out, *options]
    subprocess.run(command, check=True, capture_output=True)
    described = json.loads((out / "segments.json").read_text())
    labels = pl.read_ndjson(out / "sessions.jsonl", schema={"interest": pl.Int64})["interest"]
    return {entry["id"]: entry["name"] for entry in described["interests"]}, labels


def shop(days, folder):
    """The figures of one replay of all the days, and then of a replay each night."""
    names, labels = replayed(days, folder / "whole")
    shares = labels.drop_nulls().value_counts(normalize=True)["proportion"]
    nights = [replayed([day], folder / "nightly", "--state", folder / "state") for day in days]
    given = nights[-1][1][len(nights[2][1]) :].drop_nulls()
    renamed = [
        np.mean([name != now[label] for label, name in before.items() if label in now])
        for (before, _), (now, _) in pairwise(nights[2:])
    ]
    return (
        f"{len(names)} | {labels.is_not_null().mean():.0%} | {shares.max():.0%} | "
        f"{(shares >= 0.02).sum()} | {given.is_in([*nights[-1][0]]).mean():.1%} | "
        f"{max(renamed):.0%}"
    )


def shops(data):
    print("| Days | Interests | Visits with one | Largest | Of 2% or more | Lasting | Renamed |")
    print(f"|---|{'--:|' * 6}")
    for month, number in (("November", 11), ("December", 12)):
        days = sorted(data.glob(f"shops/ga4/events_2020{number}*"))
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {month} | {shop(days, Path(folder))} |", flush=True)


def main():
    data = Path(os.environ["STREAMCLUST_DATA"])
    shops(data)
    print()
    hidden_pages(data)


if __name__ == "__main__":
    main()
