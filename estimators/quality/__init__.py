"""Data quality checks: whether the assumptions of an estimate hold."""
