"""How good the segments are: on a real shop, and on generated traffic whose truth is known."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np
from river import cluster
from sklearn.cluster import Birch, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from streamclust.segments.learner_kinds import DraftingLearner
from streamclust.sessions.features import non_bounces
from streamclust.shop import SETTINGS, Shop
from tests.segments import real_shop
from tests.segments.teaching import (
    by_night,
    early_accuracies,
    main_personas,
    new_learner,
    shop_sessions,
    teach,
)

SEEDS = range(5)


def judged(labels, sessions):
    """The largest segment, and how well segments predict buying, a cart and a search."""
    deeds = (real_shop.had(sessions, event) for event in ("add_to_cart", "view_search_results"))
    scores = [real_shop.predicts(labels, it) for it in (sessions.rows["converted"], *deeds)]
    return [len(set(labels) - {-1}), real_shop.largest_share(labels, sessions), *scores]


def on_the_real_shop(data, month):
    """Beside k-means on the same traits, standardised, with the count that predicts best."""
    sessions, learner = real_shop.real_sessions(data, month), new_learner({}, DraftingLearner)
    list(teach(learner, sessions, batch=len(sessions)))
    traits, rows = learner.model.behaviour.space.traits, non_bounces(sessions.features)
    points = scale(np.log1p(traits.plain(sessions.rows, traits.features_of(sessions))[rows]))
    ours, tries = judged(learner.model.label(sessions)["segment"], sessions), []
    for count in range(4, 12):
        labels = np.full(len(sessions), count)
        labels[rows] = KMeans(count, n_init=10, random_state=0).fit_predict(points)
        tries.append(judged(labels, sessions))
    best = max(tries, key=lambda figures: sum(figures[2:]))
    for name, (count, largest, *scores) in ("streamclust", ours), ("k-means", best):
        yield [month, name, count, f"{largest:.0%}", *(f"{score:.3f}" for score in scores)]


def night_by_night(data, month):
    sessions = real_shop.real_sessions(data, month)
    nights = by_night(sessions, {})
    floods = (by_night(real_shop.flooded(sessions, 4, pace), {}) for pace in ((1, 5), (10, 40)))
    unchanged = (real_shop.unchanged_share(nights, flood, first=5) for flood in floods)
    lasting, renamed = real_shop.lasting_share(nights), sum(real_shop.renamed(nights))
    return [month, f"{lasting:.1%}", renamed, *(f"{share:.1%}" for share in unchanged)]


def stability(settings):
    moved, agreement, counts, changed, reconciles = [], [], set(), 0, []
    for seed in SEEDS:
        sessions, personas = shop_sessions(Shop(60_000, seed, sessions_per_day=2000), settings)
        learner, meanings, runs = new_learner(settings), defaultdict(set), 0
        for before, after, table in teach(learner, sessions):
            runs += 1
            if table.size >= 5000:
                retained = table.sessions(np.arange(table.size))
                old, new = (model.label(retained)["segment"] for model in (before, after))
                moved.append(np.mean(old != new))
                agreement.append(after.profile["agreement"])
                counts.add(len(after.names("segment")))
                for label, persona in main_personas(new, personas[table.serials]).items():
                    meanings[label].add(persona)
        changed += sum(len(seen) > 1 for seen in meanings.values())
        reconciles.append(runs)
    return [
        f"{min(reconciles)} or more",
        changed,
        f"{np.median(moved):.2%}",
        f"{max(moved):.2%}",
        f"{np.median(agreement):.3f}",
        " or ".join(map(str, sorted(counts))),
    ]


def peers(points, count):
    """Each peer's labels under several settings. They see the features that streamclust does."""
    rows = [dict(enumerate(point)) for point in points]

    def online(model):
        for row in rows:
            model.learn_one(row)
        return [model.predict_one(row) for row in rows]

    return {
        "Birch": [
            Birch(threshold=t, n_clusters=count).fit_predict(points) for t in (0.2, 0.3, 0.5)
        ],
        "DBSTREAM": [online(cluster.DBSTREAM(t, fading_factor=0.001)) for t in (0.5, 1, 1.5)],
        "STREAMKMeans": [
            online(cluster.STREAMKMeans(size, count, halflife=life, seed=0))
            for size, life in [(10, 0.5), (100, 0.1), (10, 0.05)]
        ],
    }


def personas_found(settings):
    scores = defaultdict(list)
    for seed in SEEDS:
        sessions, personas = shop_sessions(Shop(10_000, seed), settings)
        learner = new_learner(settings)
        list(teach(learner, sessions))
        ours = learner.model.label(sessions)["segment"]
        scores["streamclust"].append([adjusted_rand_score(personas, ours)])
        space, every_row = learner.model.behaviour.space, np.arange(len(sessions))
        points = space.points(sessions.rows, space.traits.features_of(sessions), every_row)
        for name, tries in peers(points, len(set(personas))).items():
            scores[name].append([adjusted_rand_score(personas, labels) for labels in tries])
    return [f"{np.mean(tries, axis=0).max():.3f}" for tries in scores.values()]


def print_table(headings, rows):
    for row in [headings, ["---"] * len(headings), *rows, []]:
        print(f"| {' | '.join(map(str, row))} |" if row else "", flush=True)


def main():
    if "STREAMCLUST_DATA" in os.environ:
        data = Path(os.environ["STREAMCLUST_DATA"])
        print_table(
            ["Days", "Method", "Segments", "Largest", "Buying", "Cart", "Search"],
            (row for month in real_shop.MONTHS for row in on_the_real_shop(data, month)),
        )
        print_table(
            ["Days", "Labels whose id lasts", "Renamed", "Same after a fast flood", "A slow one"],
            (night_by_night(data, month) for month in real_shop.MONTHS),
        )
        print_table(
            ["Events", "Forecast", "Its mean confidence", "Commonest label", "As if finished"],
            (
                [events, *(f"{share:.3f}" for share in shares)]
                for events, *shares in early_accuracies(data)
            ),
        )
    both = {"Default": {}, "With the shop's counters": SETTINGS}
    print_table(
        ["Settings", "Reconciles a seed", "Ids that changed meaning", "Moved, median",
         "Moved, worst", "Agreement, median", "Segments"],
        ([name, *stability(settings)] for name, settings in both.items()),
    )  # fmt: skip
    print_table(
        ["Settings", "streamclust", "scikit-learn Birch", "river DBSTREAM", "river STREAMKMeans"],
        ([name, *personas_found(settings)] for name, settings in both.items()),
    )


if __name__ == "__main__":
    main()
