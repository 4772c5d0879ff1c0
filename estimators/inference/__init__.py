"""Estimates, confidence intervals and confidence sequences."""
