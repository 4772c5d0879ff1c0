"""Thresholds for verdicts and alarms. None affects the state, so all may change at any restart."""

from pydantic import Field

from consumer.config.base import ConfigSection
from consumer.config.learners import WeightSetting


class MonitoringSettings(ConfigSection):
    weight: WeightSetting = WeightSetting.model_validate({"kind": "exponential", "lookback": 10_000})
    false_alarms_per_million: float = Field(default=0.05, gt=0, le=10)
    settle_rows: int = Field(default=100_000, ge=1)
    hold_seconds: float = Field(default=120.0, ge=0)
    stale_seconds: float = Field(default=30.0, gt=0)
    max_rejected_share: float = Field(default=0.05, ge=0, le=1)
    max_repeated_share: float = Field(default=0.02, ge=0, le=1)
