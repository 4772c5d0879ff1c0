"""Validated, typed models of the configuration file."""

from consumer.config.experiment import Experiment
from consumer.config.fields import ArrayField, Outcome
from consumer.config.loading import load_settings
from consumer.config.settings import HttpSettings, Settings

__all__ = ["ArrayField", "Experiment", "HttpSettings", "Outcome", "Settings", "load_settings"]
