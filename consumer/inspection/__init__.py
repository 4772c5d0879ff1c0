"""Explains samples of records, and drafts a configuration from them."""
