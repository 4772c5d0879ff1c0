"""Merges partition summaries into estimate records, with their verdicts, problems and drift alarms."""
