"""Plain consumer loops, which neither store state nor publish results."""

import json
import sys
import uuid

from confluent_kafka import Consumer, KafkaException


def run_bare_loop(consumer, row_count):
    while row_count > 0:
        row_count -= len(consumer.consume(min(row_count, 500), timeout=1))


def run_river_loop(consumer, row_count):
    from river import linear_model, stats

    propensity_model, outcome_model = linear_model.LogisticRegression(), linear_model.LogisticRegression()
    scores = stats.Var()
    while scores.n < row_count:
        if (message := consumer.poll(1)) is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        scores.update(score_then_train(json.loads(message.value()), propensity_model, outcome_model))


def score_then_train(row, propensity_model, outcome_model):
    """Return the AIPW score of ``row``, then train both models. The covariates need no scaler."""
    a, y = row.pop("a"), row.pop("y")
    g = min(max(propensity_model.predict_proba_one(row)[True], 0.01), 0.99)
    propensity_model.learn_one(row, a)
    q0 = outcome_model.predict_proba_one(row)[True]
    row["a"] = 1
    q1 = outcome_model.predict_proba_one(row)[True]
    row["a"] = a
    outcome_model.learn_one(row, y)
    return q1 - q0 + ((y - q1) / g if a else (q0 - y) / (1 - g))


def main(loop_name, address, topic, row_count):
    group_config = {"group.id": uuid.uuid4().hex, "auto.offset.reset": "earliest"}
    # With the default backoff, a fast loop mostly sleeps.
    with Consumer({"bootstrap.servers": address, "fetch.queue.backoff.ms": 10, **group_config}) as consumer:
        consumer.subscribe([topic])
        {"bare": run_bare_loop, "river": run_river_loop}[loop_name](consumer, int(row_count))


if __name__ == "__main__":
    main(*sys.argv[1:])
