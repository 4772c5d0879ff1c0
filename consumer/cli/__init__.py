"""The ``olos`` command: one module for each subcommand."""
