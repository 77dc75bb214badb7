"""What kind of device a visitor has, and whether the user agent is a crawler's."""

import re
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamclust.columns.distinct import Distinct
from streamclust.columns.strings import Strings
from streamclust.sessions.clicks import DEVICES
from streamclust.settings.intake import FilterSettings

CRAWLER = 64  # Added to the index of the device.

_REMEMBERED_AGENTS = 200_000
_READ_CHARACTERS = 1024
_PROBES = (
    "ELB-HealthChecker",
    "kube-probe/",
    "GoogleHC/",
    "Prometheus/",
    "internal dummy connection",
)
_DEVICE_SIGNS = (  # The last pattern that fits decides.
    ("desktop", "Windows|Macintosh|X11|CrOS|Linux"),
    ("tablet", "Android"),
    ("mobile", "Mobi|iPhone|iPod|Windows Phone|Opera Mini|BlackBerry|Dalvik|okhttp"),
    ("tablet", "iPad|Kindle|Silk/|PlayBook|Tablet;"),
)
_DEVICE_NAMES = {  # As trackers spell them. The first pattern that is found decides.
    "tablet": "tablet|ipad",
    "mobile": "mobile|phone|android|^ios$",
    "desktop": "desktop|computer|laptop|^pc$|^mac|^windows|^linux",
}
# The crawler list has Android builds on which crawlers were seen. People's phones run them too.
_ANDROID_BUILD = r"Build/[\w.]+"


def stated_devices(names: Strings) -> NDArray[np.int16]:
    """An index of `DEVICES` for each of a tracker's own names for a device."""
    return Distinct.of(names).map(_named_device).astype(np.int16)


def _named_device(name: str) -> int:
    found = (device for device, signs in _DEVICE_NAMES.items() if re.search(signs, name.lower()))
    return DEVICES.index(next(found, "unknown"))


class Agents:
    """Judges each distinct agent once. May be shared between threads."""

    def __init__(self, settings: FilterSettings) -> None:
        self._settings = settings
        self._kinds: dict[int, int] = {}  # By the agent's hash.

    def kinds(self, agents: Strings) -> NDArray[np.int16]:
        """For each row an index of `DEVICES`, plus `CRAWLER` for a known crawler."""
        codes, texts = Distinct.of(agents)
        hashes = texts.hashes()
        if len(self._kinds) > _REMEMBERED_AGENTS:
            self._kinds = {}
        known = self._kinds
        kinds = np.array([known.get(key, -1) for key in hashes.tolist()], np.int16)
        new = np.flatnonzero(kinds < 0)
        if len(new):
            kinds[new] = self._judge(texts.take(new).to_series().str.head(_READ_CHARACTERS))
            known.update(zip(hashes[new].tolist(), kinds[new].tolist(), strict=True))
        return kinds.take(codes)

    def _judge(self, agents: pl.Series) -> NDArray[np.int16]:
        kinds = np.zeros(len(agents), np.int16)
        for device, signs in _DEVICE_SIGNS:
            kinds[agents.str.contains(signs).to_numpy()] = DEVICES.index(device)
        if self._settings.enabled:
            words, pattern = _crawler_signs()
            products = agents.str.replace(_ANDROID_BUILD, "")
            crawls = products.str.contains_any(words) | products.str.contains(pattern)
            if self._settings.bot_agents:
                crawls |= agents.str.contains_any(list(self._settings.bot_agents))
            if self._settings.human_agents:
                crawls &= ~agents.str.contains_any(list(self._settings.human_agents))
            kinds[crawls.to_numpy()] += CRAWLER
        return kinds


@cache
def _crawler_signs() -> tuple[list[str], str]:
    """The known crawlers, as plain words (far faster to search for) and one regex of the rest."""
    from crawleruseragents import CRAWLER_USER_AGENTS_DATA

    words, patterns = list(_PROBES), []
    for pattern in (crawler["pattern"] for crawler in CRAWLER_USER_AGENTS_DATA):
        if re.fullmatch(r"(?:[^\\\[(^$*+?|.{]|\\\W)+", pattern):
            words.append(re.sub(r"\\(.)", r"\1", pattern))
        else:
            patterns.append(pattern)
    return words, "|".join(patterns)
