"""Candidate names label metric series and table rows, so they must be unique within a model."""

import re

import numpy as np

from tests.support.commands import run_command

CONFIG = """
[[experiments]]
name = "coupon"
treatment = "arm"
control = 0
arms = [1]
numeric = ["x"]
outcomes = [{ field = "y", type = "continuous" }, { field = "z", type = "continuous" }]
learners.outcome = { kind = "super_learner", candidates = ["sgd", "tree", "sgd", "sgd"] }
"""


def test_candidates_of_one_class_are_numbered_within_each_model(tmp_path):
    config_path, data_path, report_path = (tmp_path / name for name in ("olos.toml", "rows.csv", "r.html"))
    config_path.write_text(CONFIG)
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(2, size=3000), rng.normal(size=(3000, 3))])
    np.savetxt(data_path, rows, "%g", delimiter=",", header="arm,x,y,z", comments="")

    run_command("replay", data_path, "-c", config_path, "--report", report_path)

    for outcome in ("y", "z"):
        names = re.findall(rf"outcome of {outcome}</td>\s*<td>(.*)</td>", report_path.read_text("utf-8"))
        assert names == ["SGD", "Tree", "SGD #2", "SGD #3"]
