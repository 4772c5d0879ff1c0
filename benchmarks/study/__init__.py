"""Simulation studies of accuracy, robustness and drift alarms: `make study`."""
