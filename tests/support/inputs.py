"""A small experiment, and helpers that decode messages and files for the experiment."""

import json

import numpy as np

from consumer.config import Settings
from consumer.decoding import DecodedBatch, Decoder
from consumer.files import DataFile

EXPERIMENT = {
    "name": "test",
    "treatment": "arm",
    "control": "control",
    "arms": ["new"],
    "numeric": ["x"],
    "outcomes": [{"field": "y", "type": "continuous"}],
}
RECORD = {"arm": "new", "x": 1.5, "y": 2.0}


def build_settings(input=None, **overrides):
    """Return the settings of ``EXPERIMENT``, with its keys replaced by ``overrides``."""
    return Settings.model_validate({"input": input or {}, "experiments": [EXPERIMENT | overrides]})


def encode_records(records):
    """Return ``records`` with each dictionary encoded as JSON, and other values unchanged."""
    return [json.dumps(record).encode() if isinstance(record, dict) else record for record in records]


def decode_records(records, **overrides):
    """Decode dictionaries or raw messages for ``EXPERIMENT`` with ``overrides``."""
    return Decoder(build_settings(**overrides)).decode(encode_records(records))[0]


def decode_file(path, settings):
    """Decode the file ``path`` as one batch, and assert that its JSON messages decode to the same rows."""
    decoder = Decoder(settings)
    batches = list(DataFile(path, settings, include_all_columns=False))
    indices = np.split(np.arange(sum(map(len, batches))), np.cumsum(list(map(len, batches)))[:-1])
    decoded = DecodedBatch.merge_batches([batch.decode(decoder)[0] for batch in batches], indices)
    messages = [
        message
        for batch in DataFile(path, settings, include_all_columns=True)
        for message in batch.encode_messages()
    ]
    assert to_comparable(decoder.decode(messages)[0]) == to_comparable(decoded)
    return decoded


def to_comparable(decoded):
    """Return ``decoded`` without the rejects' detail text, in a form that supports exact comparison."""
    rows = decoded.rows
    arrays = (rows.covariates, rows.treatment, rows.outcomes, rows.propensity, rows.segments, rows.units)
    return {
        "index": decoded.index.tolist(),
        "arrays": [None if array is None else repr((array + 0).tolist()) for array in arrays],
        "labels": [rows.labels.get(code) for code in rows.segments.ravel()],
        "rejects": [(reject.index, reject.reason, reject.arm) for reject in decoded.rejects],
    }


def get_rejection_reasons(decoded):
    return [reject.reason for reject in decoded.rejects]
