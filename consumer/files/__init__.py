"""Reads files as batches of records, in constant memory."""

from consumer.files.batch import FileBatch
from consumer.files.reader import DataFile

__all__ = ["DataFile", "FileBatch"]
