"""Quix Streams, with the River models of each partition in its state store."""

import pickle
import sys
import tempfile
import uuid

from quixstreams import Application
from quixstreams.state.rocksdb import RocksDBOptions
from river import linear_model, stats

from benchmarks.speed.peers.loops import score_then_train


def update_models(row, state):
    models = state.get("models") or (
        linear_model.LogisticRegression(),
        linear_model.LogisticRegression(),
        stats.Var(),
    )
    propensity_model, outcome_model, scores = models
    scores.update(score_then_train(row, propensity_model, outcome_model))
    state.set("models", models)


def main(address, topic, row_count):
    with tempfile.TemporaryDirectory() as state_directory:
        app = Application(
            address,
            consumer_group=uuid.uuid4().hex,
            auto_offset_reset="earliest",
            consumer_extra_config={"fetch.queue.backoff.ms": 10},
            state_dir=state_directory,
            rocksdb_options=RocksDBOptions(dumps=pickle.dumps, loads=pickle.loads),
            loglevel="WARNING",
        )
        app.dataframe(app.topic(topic)).update(update_models, stateful=True)
        app.run(count=int(row_count), collect=False)


main(*sys.argv[1:])
