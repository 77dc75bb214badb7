"""Every setting. Each table is defined beside the code that reads it."""

from typing import Literal

from pydantic import Field

from consumers.kafka.settings import KafkaSettings
from consumers.section import Section
from consumers.settings import InputSettings
from streamclust.segments.settings import LearnerSettings
from streamclust.server_settings import ServerSettings
from streamclust.sessions.feature_settings import FeatureSettings
from streamclust.sessions.intake_settings import FilterSettings, PageSettings, PrivacySettings
from streamclust.sessions.settings import BotSettings, SessionSettings


class OutputSettings(Section):
    format: Literal["jsonl", "parquet", "csv"] = "jsonl"
    """The format of the sessions file."""


class ReplaySettings(Section):
    memory_mb: int = Field(256, ge=1)
    """How much `replay` sorts in memory. Beyond it, it uses a scratch folder inside `--out`."""


class Settings(LearnerSettings):
    input: InputSettings = InputSettings()
    filters: FilterSettings = FilterSettings()
    bots: BotSettings = BotSettings()
    pages: PageSettings = PageSettings()
    privacy: PrivacySettings = PrivacySettings()
    sessions: SessionSettings = SessionSettings()
    features: FeatureSettings = FeatureSettings()
    replay: ReplaySettings = ReplaySettings()
    output: OutputSettings = OutputSettings()
    kafka: KafkaSettings = KafkaSettings()
    server: ServerSettings = ServerSettings()
