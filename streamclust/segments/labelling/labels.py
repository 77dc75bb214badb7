"""What a Model says of sessions."""

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Ints, Records
from streamclust.sessions.batch import Sessions

UNASSIGNED = -1

LABEL = np.dtype(
    [
        ("model_version", np.int64),
        ("segment", np.int32),  # A lasting id, or `UNASSIGNED`.
        ("interest", np.int32),  # Likewise.
        ("confidence", np.float32),  # That `segment` is the one the session ends with.
        ("interest_probability", np.float32),
        ("reason", np.int32),  # An index of `REASONS`.
    ]
)

REASONS = ("no_model", "bounce", "nearest_leaf", "fits_nothing", "forecast")


class Labelled(NamedTuple):
    sessions: Sessions
    labels: Records  # Of `LABEL`.
    components: Ints  # `UNASSIGNED` for an open session, or one with no pages.

    @staticmethod
    def without_components(sessions: Sessions, labels: Records) -> "Labelled":
        return Labelled(sessions, labels, np.full(len(sessions), UNASSIGNED))
