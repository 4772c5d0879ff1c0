"""An in-memory service for an experiment on raw events: the join pipeline, its estimators and a reporter."""

from consumer.processing.join_estimation import JoinEstimationTask
from consumer.processing.stream_task import TaskSummary
from consumer.reporting.reporter import Reporter
from tests.support.events import ORIGIN, JoinPipeline


class JoinService(JoinPipeline):
    """Sends the frames to estimation tasks, and their serialized summaries to ``reporter``."""

    def __init__(self, settings, task_count=2, topics=("views", "orders")):
        super().__init__(settings, dict.fromkeys(topics, 1), task_count)
        self.settings, self.reporter = settings, Reporter(settings)
        self.tasks = [JoinEstimationTask(self.plan, partition) for partition in range(task_count)]

    def deliver(self, frames):
        for frame in frames:
            task = self.tasks[frame.task]
            task.add_frames([(task.next_offset, frame.value)], task.next_offset + 1)

    def release_rows(self):
        """The tasks score their rows in ``deliver``."""

    def build_report(self):
        now = ORIGIN + self.clock
        for task in self.tasks:
            self.reporter.add_summary(TaskSummary.from_state(task.get_summary().to_state(binary=True)), now)
        return self.reporter.build_report(now, {self.name: range(len(self.tasks))})
