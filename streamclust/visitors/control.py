"""Control groups: the visitors who are left out of a campaign, so that its effect can be seen."""

from typing import NamedTuple

from streamclust.columns.arrays import Bools
from streamclust.columns.strings import Strings


class Control(NamedTuple):
    """A share of the visitors, chosen by their id alone. Each experiment draws its own."""

    share: float
    experiment: str = ""

    def holds(self, visitor_ids: Strings) -> Bools:
        seed = int(Strings.of([f"control:{self.experiment}"]).hashes()[0])
        return visitor_ids.hashes(seed) < self.share * 2.0**64
