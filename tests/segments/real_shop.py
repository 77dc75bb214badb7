"""The real shop's sessions, and the measures by which its segments are judged."""

from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from streamclust.columns.durations import DAY, SECOND
from streamclust.segments.labelling.traits import Traits
from streamclust.sessions.batch import Sessions
from streamclust.sessions.features import PAGES
from streamclust.settings.features import BUILT_IN
from tests.segments.teaching import open_sessions_in, sessions_of

MONTHS = {"November": "202011", "December": "202012"}


@cache
def real_sessions(data, month):
    files = sorted(data.glob(f"shops/ga4/events_{MONTHS[month]}*"))
    return Sessions.concat(list(open_sessions_in(files).close_all()))


def had(sessions, event):
    return Traits({f"event:{event}": 1}, BUILT_IN).features_of(sessions)[:, -1] > 0


def largest_share(labels, sessions):
    """Of the visits of several pages."""
    labels = labels[sessions.features[:, PAGES] > 1]
    return np.bincount(labels + 1).max() / len(labels)


def predicts(labels, happened):
    """The AUC of each segment's rate as a forecast of `happened`."""
    rates = np.bincount(labels + 1, happened) / np.maximum(np.bincount(labels + 1), 1)
    return roc_auc_score(happened, rates[labels + 1])


def lasting_share(nights):
    """Of the labels given from the fourth night on, those whose id is in use on the last."""
    labels = np.concatenate([model.label(day)["segment"] for model, day in nights[3:]])
    return np.isin(labels[labels >= 0], list(nights[-1][0].names("segment"))).mean()


def renamed(nights):
    """How many segments changed their name on each night from the fourth."""
    names = [model.names("segment") for model, _ in nights[2:]]
    return [
        sum(before.get(label, name) != name for label, name in after.items())
        for before, after in pairwise(names)
    ]


def flooded(sessions, day, seconds_a_page):
    """With a scraper that makes that day's visits eight times as many, each under a new id."""
    random, days = np.random.default_rng(0), sessions.rows["end"] // DAY
    day = np.unique(days)[day]
    lengths = random.integers(2, 5, 7 * np.count_nonzero(days == day))
    visits = np.repeat(np.arange(len(lengths)), lengths)
    starts = day * DAY + random.integers(DAY - 200 * SECOND, size=len(lengths))
    pages = random.integers(sessions.page_names.size, size=len(visits))
    events = pl.DataFrame(
        {
            "visitor_id": visits,
            "pause": (SECOND * random.uniform(*seconds_a_page, len(visits))).astype(int),
            "url": sessions.page_names.take(pages).to_series(),
        }
    ).with_columns(timestamp=pl.col("pause").cum_sum().over("visitor_id") + starts[visits])
    both = Sessions.concat([sessions, sessions_of(events, {})])
    return both.take(np.argsort(both.rows["end"], kind="stable"))


def unchanged_share(nights, flooded_nights, first):
    """Of the real visits from the day `first` on, those whose segment the flood did not change."""
    pairs = zip(nights[first:], flooded_nights[first:], strict=True)
    same = [
        one.label(day)["segment"] == other.label(day)["segment"] for (one, day), (other, _) in pairs
    ]
    return np.concatenate(same).mean()
