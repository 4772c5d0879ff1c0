"""Mergeable, serializable statistics of a stream, in constant memory."""

from estimators.statistics.covariance import Covariance
from estimators.statistics.moments import Mean, Moments, Variance
from estimators.statistics.quantile import Quantile

__all__ = ["Covariance", "Mean", "Moments", "Quantile", "Variance"]
