"""Every setting, as pydantic models. `Settings` is the whole config file.

Most files here define a table or a few. The docstrings of their fields are the users'
documentation, from which `docs/settings.md` is written. `loader.py` reads the config file, the
environment and `--set`.

It may import only `cluster`, `state`, `columns` and `errors`.
"""

from typing import Literal

from pydantic import Field

from streamclust.settings.features import FeatureSettings
from streamclust.settings.input import InputSettings
from streamclust.settings.intake import EventSettings, FilterSettings, PageSettings, PrivacySettings
from streamclust.settings.kafka import KafkaSettings
from streamclust.settings.learner import LearnerSettings
from streamclust.settings.section import Section
from streamclust.settings.server import ServerSettings
from streamclust.settings.sessions import BotSettings, SessionSettings
from streamclust.settings.visitors import AudienceName, AudienceSettings, VisitorSettings


class OutputSettings(Section):
    format: Literal["jsonl", "parquet", "csv"] = "jsonl"
    """The format of the sessions file."""

    currency: str = Field("", max_length=8)
    """The currency of the values, such as `EUR`, for the page to show. Nothing is converted."""


class ReplaySettings(Section):
    memory_mb: int = Field(256, ge=1)
    """How much `replay` sorts in memory. Beyond it, it uses a scratch folder inside `--out`."""


class Settings(LearnerSettings):
    input: InputSettings = InputSettings()
    filters: FilterSettings = FilterSettings()
    bots: BotSettings = BotSettings()
    pages: PageSettings = PageSettings()
    events: EventSettings = EventSettings()
    privacy: PrivacySettings = PrivacySettings()
    sessions: SessionSettings = SessionSettings()
    features: FeatureSettings = FeatureSettings()
    visitors: VisitorSettings = VisitorSettings()
    audiences: dict[AudienceName, AudienceSettings] = Field({})
    """Named rules over a visitor: `{left_cart = {when = "cart > 0", control = 0.1}}`."""

    replay: ReplaySettings = ReplaySettings()
    output: OutputSettings = OutputSettings()
    kafka: KafkaSettings = KafkaSettings()
    server: ServerSettings = ServerSettings()
