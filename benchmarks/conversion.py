"""How well the chance of converting foretells a real shop's later days, beside offline models.

`python -m benchmarks.conversion PICTURE.png` also draws the reliability curve.
"""

import os
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from streamclust.columns.durations import DAY, HOUR
from streamclust.segments.labelling.moments import last_moments
from streamclust.segments.learner_kinds import DraftingLearner
from streamclust.segments.scorecard import Scorecard
from streamclust.sessions.features import DURATION, PAGES
from streamclust.visitors.records import VisitorRecords
from tests.segments.beginnings import after_views, describe
from tests.segments.real_shop import MONTHS
from tests.segments.teaching import new_learner, open_sessions_in, teach

# How many days are learnt from. The design was chosen on November alone.
EARLIER_DAYS = {"November": 4, "December": 7}
VIEWS = (1, 3, 5)
RIVALS = {
    "logistic regression": (
        LogisticRegression(max_iter=1000),
        {"alpha": [1, 3, 10, 30, 100]},
    ),
    "gradient boosting": (
        HistGradientBoostingClassifier(
            learning_rate=0.04, l2_regularization=5, max_features=0.3, random_state=0,
            early_stopping=False,
        ),
        {"max_depth": [2, 4], "max_iter": [60, 180], "min_samples_leaf": [20, 80]},
    ),
}  # fmt: skip


def table_of(sessions):
    """What an analyst would give a model: everything that ours sees."""
    pages, names = sessions.page_names.to_list(), sessions.counts.names.to_list()
    offsets, counts, _ = sessions.counts
    for number, (row, features) in enumerate(zip(sessions.rows, sessions.features, strict=True)):
        path = [pages[it] for it in sessions.pages[slice(*sessions.page_offsets[number:][:2])]]
        had = counts[offsets[number] : offsets[number + 1]]
        sizes = {names[it["name"]]: it["count"] for it in had} | {
            "seconds": features[DURATION],
            "distinct pages": len(set(path)),
            **{name: row[name] for name in ("events", "visits_before", "conversions_before")},
        }
        yield {
            **{name: np.log1p(float(size)) for name, size in sizes.items()},
            **{name: str(row[name]) for name in ("device", "channel")},
            **{f"saw {page}": 1 for page in path},
            "first page": path[0],
            "last page": path[-1],
            "time of day": str(row["start"] % DAY // (4 * HOUR)),
            "is back": float(row["visits_before"] > 0),
            "recency": float((row["visits_before"] > 0) / (1 + row["days_away"])),
        }


def rivals_chances(begun, converted, is_earlier):
    """Each rival is fitted for this number of views alone, and tuned by cross-validation."""
    whole = DictVectorizer().fit_transform(table_of(begun))
    uses = np.asarray((whole[is_earlier] != 0).sum(axis=0)).ravel()
    # Boosting needs a dense table, and could hardly split on a rarer column.
    tables = whole, whole[:, uses >= 40].toarray()
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    for (name, (model, grid)), table in zip(RIVALS.items(), tables, strict=True):
        search = GridSearchCV(model, grid, scoring="roc_auc", cv=folds)
        search.fit(table[is_earlier], converted[is_earlier])
        yield name, search.predict_proba(table[~is_earlier])[:, 1]


def margin(converted, ours, theirs):
    """A 95% bootstrap interval for the difference between two AUCs."""
    draws = np.random.default_rng(0).integers(len(ours), size=(300, len(ours)))
    gaps = [
        roc_auc_score(converted[it], ours[it]) - roc_auc_score(converted[it], theirs[it])
        for it in draws
    ]
    return "{:+.3f} to {:+.3f}".format(*np.quantile(gaps, [0.025, 0.975]))


def compare(data, month):
    """Prints the AUCs, and returns the scorecard of the later days."""
    shard = open_sessions_in(sorted(data.glob(f"shops/ga4/events_{MONTHS[month]}*")))
    with patch("streamclust.sessions.batch.PART", 10**6):
        [visits] = shard.sessions.sessionizer.close_all()
    sessions = describe(visits)
    rows = np.flatnonzero(sessions.rows["is_visit"])
    sessions = sessions.take(rows)
    VisitorRecords(sessions.features.shape[1]).add(sessions)
    days = sessions.rows["end"] // DAY
    is_earlier = days < days.min() + EARLIER_DAYS[month]
    learner = new_learner({}, DraftingLearner)
    list(teach(learner, sessions.take(is_earlier), batch=len(sessions)))

    for views in VIEWS:
        # The sessions are made anew from their first clicks, so ours sees just what it would live.
        begun = after_views(visits, views).take(rows)
        for name in ("visits_before", "conversions_before", "days_away"):
            begun.rows[name] = sessions.rows[name]
        is_asked = (begun.features[:, PAGES] == views) & ~begun.rows["converted"]
        begun, converted = begun.take(is_asked), sessions.rows["converted"][is_asked]
        is_later = ~is_earlier[is_asked]
        ours = learner.model.label_open(begun.take(is_later))["conversion_chance"]
        rivals, truth = dict(rivals_chances(begun, converted, ~is_later)), converted[is_later]
        best = max(rivals.values(), key=lambda it: roc_auc_score(truth, it))
        aucs = " | ".join(f"{roc_auc_score(truth, it):.3f}" for it in (ours, *rivals.values()))
        sizes = f"{len(truth):,} | {truth.sum()}"
        print(f"| {month} | {views} | {sizes} | {aucs} | {margin(truth, ours, best)} |", flush=True)

    scorecard = Scorecard()
    scorecard.add(learner.model.chance, sessions.take(~is_earlier))
    return scorecard, learner.model, sessions


def draw(scorecards, path):
    figure = Figure(figsize=(5.6, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.plot([0.0005, 1], [0.0005, 1], color="0.7", linewidth=1, label="Perfect")
    for month, scorecard in scorecards.items():
        _, _, _, predicted, observed = np.array(scorecard.reliability()).T
        axes.plot(predicted, observed, marker="o", markersize=4, label=f"{month}'s later days")
    axes.set(xscale="log", yscale="log", xlim=(0.0005, 1), ylim=(0.0005, 1))
    axes.set(xlabel="Chance given", ylabel="Share that converted")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([0.001, 0.01, 0.1, 1], ["0.1%", "1%", "10%", "100%"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    print(
        "| Month | Views | Sessions | Converted | Ours |", *(f"{it} |" for it in RIVALS), "Lead |"
    )
    scorecards = {}
    for month in EARLIER_DAYS:
        scorecards[month], model, sessions = compare(Path(os.environ["STREAMCLUST_DATA"]), month)
    for month, scorecard in scorecards.items():
        print(f"\n{month}", *scorecard.scores().items(), *scorecard.reliability(), sep="\n")
    started = time.process_time()
    model.chance.at(sessions, last_moments(sessions))
    print(
        f"\n{(time.process_time() - started) / len(sessions) * 1e9:.0f} ns for a session's chance"
    )
    if sys.argv[1:]:
        draw(scorecards, sys.argv[1])


if __name__ == "__main__":
    main()
