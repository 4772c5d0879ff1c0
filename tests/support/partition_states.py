"""An experiment and a partition's state for tests of checkpoints."""

import numpy as np

from consumer.config import Settings
from consumer.decoding import Decoder
from consumer.processing.processor import RecordProcessor
from tests.fixtures.state.workload import TOPIC_ID, create_message
from tests.support.state_topic import create_input_identities

EXPERIMENT = {
    "name": "stored",
    "treatment": "arm",
    "control": "none",
    "arms": ["offer"],
    "numeric": ["age", "score"],
    "categorical": ["plan"],
    "segments": ["plan"],
    "unit": "user",
    "outcomes": [{"field": "bought", "type": "binary"}, {"field": "spend", "type": "continuous"}],
}
SETTINGS = Settings.model_validate({"experiments": [EXPERIMENT]})
(STATE_IDENTITY,) = create_input_identities(SETTINGS, TOPIC_ID).values()


def consume_records(state, record_count, settings=SETTINGS):
    """Return ``state``, or a new one if it is None, after ``record_count`` more records of partition 0."""
    pipeline = RecordProcessor(settings)
    state = pipeline.open_task("stored", 0, state)
    offsets = np.arange(state.next_offset, state.next_offset + record_count)
    is_wide = "wide" in settings.experiments[0].numeric_fields
    messages = [create_message(offset, is_wide=is_wide) for offset in offsets.tolist()]
    pipeline.process_batch(Decoder(settings).decode(messages), np.zeros(record_count, int), offsets)
    return state
