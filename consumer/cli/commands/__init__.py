"""One module for each ``olos`` command."""
