"""The state topic: its keys and values, and the writing, restoring and resetting of checkpoints."""
