"""pandas and DoubleML's cross-fitted estimator, in 5 folds."""

import sys

import pandas as pd
from doubleml import DoubleMLData, DoubleMLIRM
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits


def main(learner, path):
    frame = pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path, engine="pyarrow")
    model = {"linear": LogisticRegression(), "boosted": HistGradientBoostingClassifier(max_depth=3)}[learner]
    print(DoubleMLIRM(DoubleMLData(frame, "y", "a"), model, model, n_folds=5).fit().coef[0])


# Idle BLAS threads spin, which would inflate the peer's CPU time.
with threadpool_limits(1):
    main(*sys.argv[1:])
