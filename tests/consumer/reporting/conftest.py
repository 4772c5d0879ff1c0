import numpy as np
import pytest

from benchmarks.study.in_process_service import InProcessService, build_rows, build_settings


class SimulatedExperiment(InProcessService):
    """A 50/50 experiment with two covariates and unit noise, so its scores have a standard deviation of 2.

    ``overrides`` replace keys of the experiment's settings.
    """

    def __init__(self, partition_count=1, *, is_live=False, **overrides):
        self.settings = build_settings(2, **{"propensity": {"0": 0.5, "1": 0.5}} | overrides)
        super().__init__(self.settings, partition_count, live=is_live)
        self.rng = np.random.default_rng(0)

    def draw_rows(self, row_count, effect=0.0, *, control_mean=0.0, treated_fraction=0.5, **columns):
        """Return random rows. ``columns`` may give their ``segments`` and ``units``."""
        treatment = (self.rng.random(row_count) < treated_fraction).astype(int)
        outcome = self.rng.normal(control_mean + effect * treatment)
        propensity = None
        if self.settings.experiments[0].propensity is not None:
            propensity = np.where(treatment, treated_fraction, 1 - treated_fraction)
        return build_rows(self.rng.normal(size=(row_count, 2)), treatment, outcome, propensity, **columns)

    def send_and_analyze(self, row_count, effect=0.0, *, now=0.0, partition=None, **options):
        """Send random rows, run an interim analysis, and return the overall estimate record."""
        self.send(self.draw_rows(row_count, effect, **options), partition)
        return self.run_analysis(now)[0]

    def find_problem_kinds(self):
        """Run an interim analysis, and return the problem kinds of the overall estimate record."""
        return [problem.kind for problem in self.run_analysis()[0].problems]


@pytest.fixture
def create_experiment():
    return SimulatedExperiment
