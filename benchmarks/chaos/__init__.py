"""Injects seeded faults into a running deployment, and checks that every record is counted exactly once."""
