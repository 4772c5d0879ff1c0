"""The handbook design as flat JSON messages, with the configuration that reads them."""

import json
import tomllib
from itertools import islice

from consumer.config import Settings
from consumer.demo import traffic


def build_experiment_config(covariate_count=10, name="handbook"):
    """Return the TOML text of an experiment on the handbook design."""
    return f"""
[[experiments]]
name = "{name}"
treatment = "a"
control = 0
arms = [1]
numeric = {json.dumps([f"w{column}" for column in range(covariate_count)])}
outcomes = [{{ field = "y", type = "binary" }}]
"""


def generate_messages(row_count, experiments=None, *, seed=0):
    """Return an iterator of JSON messages for the TOML text ``experiments``, by default the handbook's."""
    settings = Settings.model_validate(tomllib.loads(experiments or build_experiment_config()))
    return islice(traffic.generate_messages(settings, seed=seed), row_count)
