"""Joins exposures to outcome events by unit and event time, for topics and for files."""
