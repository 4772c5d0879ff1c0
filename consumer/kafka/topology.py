"""The topics that a configuration makes the workers consume."""

from consumer.config import Settings
from consumer.join.plan import create_join_plans


class Topology:
    """The experiments of ``settings``, divided between the input topic and the repartition topic.

    Attributes:
        plans: The join plan of each event experiment, by name. Their tasks consume the repartition topic.
        row_settings: ``settings`` with only the other experiments, whose tasks consume the input topic.
        task_topics: The topic that each experiment's tasks consume, by experiment name.
        source_topics: The topics that are repartitioned. The input topic may be one of them.
        data_topics: The topics that the user writes: the sources, and the input topic if it is read.
        consumed_topics: The topics that the group subscribes to.
        publisher_topic: The topic whose partition 0 makes its owner the group's publisher.
    """

    def __init__(self, settings: Settings) -> None:
        kafka = settings.kafka
        self.plans = {plan.experiment.name: plan for plan in create_join_plans(settings)}
        row_experiments = tuple(entry for entry in settings.experiments if entry.name not in self.plans)
        self.row_settings = settings.model_copy(update={"experiments": row_experiments})
        self.task_topics = {
            experiment.name: kafka.repartition_topic if experiment.name in self.plans else kafka.input_topic
            for experiment in settings.experiments
        }
        self.source_topics = {topic for plan in self.plans.values() for topic in plan.topics}
        self.data_topics = self.source_topics | ({kafka.input_topic} if row_experiments else set())
        self.consumed_topics = self.data_topics | set(self.task_topics.values())
        self.publisher_topic = kafka.input_topic if row_experiments else kafka.repartition_topic
