"""How well groups predict a hidden page: interests beside other ways to group sessions.

Every fifth session is held out. Those of 2 to 50 distinct pages have one hidden, and are grouped
by the rest. A hit is when it is among the group's 10 most visited pages that they don't show.
"""

import gzip
import os
import re
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.page_sets import as_arrays, read_transactions
from streamclust import InterestMixture

GROUPS = 20
SEEDS = range(5)

REQUEST = re.compile(
    r'(?m)^(\S+) .*?\[(\d+)/\S+?:(\d+):(\d+):(\d+) .*?"\S+ +([^\s?]+).*" [23]\d\d '
)
ASSET = re.compile(r"(?i)\.(gif|jpe?g|xbm|png|bmp|ico|css|js)$")


def nasa_sessions(data):
    """By host with a gap of 30 minutes, without images, style sheets, scripts and failures."""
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
    return sessions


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


def interests(known, shown, seed):
    model = InterestMixture(GROUPS, random_state=seed).fit(known)
    return model.labels_, model.predict(shown)


METHODS = {
    "No groups": no_groups,
    "TF-IDF + k-means": tfidf_kmeans,
    "NMF": nmf,
    "Mixture by plain EM": plain_mixture,
    "Interests": interests,
}


def hit_rate(rows, method, seed):
    rows, random = [list(dict.fromkeys(row)) for row in rows], np.random.default_rng(seed)
    width = 1 + max(max(row, default=0) for row in rows)
    known = as_matrix([row for number, row in enumerate(rows) if number % 5], width)
    shown = [row for row in rows[::5] if 2 <= len(row) <= 50]
    hidden = [row.pop(random.integers(len(row))) for row in shown]
    labels, groups = method(known, as_matrix(shown, width), seed)

    everyone = known.sum(axis=0)
    visits = [known[labels == group].sum(axis=0) for group in range(GROUPS)]
    # The last group is for sessions without one. The site's own order breaks ties.
    tops = [np.lexsort((-everyone, -counts))[:60].tolist() for counts in [*visits, everyone]]
    return np.mean(
        [
            page in [top for top in tops[group] if top not in row][:10]
            for row, page, group in zip(shown, hidden, groups, strict=True)
        ]
    )


def main():
    data = Path(os.environ["STREAMCLUST_DATA"])
    sets = {name: read_transactions(data, name) for name in ("BMS-WebView-1", "Kosarak subset")}
    print(f"| Set | {' | '.join(METHODS)} |\n|---|{'--:|' * len(METHODS)}")
    for name, rows in {"NASA, filtered": nasa_sessions(data), **sets}.items():
        rates = [[hit_rate(rows, method, seed) for seed in SEEDS] for method in METHODS.values()]
        print(f"| {name} | {' | '.join(f'{np.mean(row):.3f}' for row in rates)} |", flush=True)


if __name__ == "__main__":
    main()
