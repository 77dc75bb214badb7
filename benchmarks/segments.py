"""How good the segments are: their stability, the personas found, and early labels."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np
from river import cluster
from sklearn.cluster import Birch
from sklearn.metrics import adjusted_rand_score

from streamclust.shop import SETTINGS, Shop
from tests.segments.teaching import (
    early_accuracies,
    main_personas,
    new_learner,
    shop_sessions,
    teach,
)

SEEDS = range(5)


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
        points = space.points(sessions.rows, sessions.features, every_row)
        for name, tries in peers(points, len(set(personas))).items():
            scores[name].append([adjusted_rand_score(personas, labels) for labels in tries])
    return [f"{np.mean(tries, axis=0).max():.3f}" for tries in scores.values()]


def print_table(headings, rows):
    for row in [headings, ["---"] * len(headings), *rows, []]:
        print(f"| {' | '.join(map(str, row))} |" if row else "", flush=True)


def main():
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
    if "STREAMCLUST_DATA" in os.environ:
        print_table(
            ["Events", "Forecast", "Its mean confidence", "Commonest label", "As if finished"],
            (
                [events, *(f"{share:.3f}" for share in shares)]
                for events, *shares in early_accuracies(Path(os.environ["STREAMCLUST_DATA"]))
            ),
        )


if __name__ == "__main__":
    main()
