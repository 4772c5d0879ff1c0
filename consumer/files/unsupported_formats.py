"""Recognizes unsupported file formats by their signatures, so that the error names the format."""

import re

from consumer.errors import UsageError

SIGNATURE_BYTES = 262
_DECOMPRESS_MESSAGE = "this is compressed with {0}, and olos reads only gzip: decompress it, as {0} -dc does"
_CONVERT_MESSAGE = "this is {}: save the data as CSV, JSON Lines or Parquet"
_MESSAGES_BY_SIGNATURE = {
    rb"BZh[1-9](1AY&SY|\x17rE8P)": _DECOMPRESS_MESSAGE.format("bzip2"),
    rb"\xfd7zXZ\x00|\x5d\x00\x00": _DECOMPRESS_MESSAGE.format("xz"),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _DECOMPRESS_MESSAGE.format("zstd"),
    rb"\x04\x22\x4d\x18": _DECOMPRESS_MESSAGE.format("lz4"),
    rb"\x1f\x8b": "this is gzipped twice: decompress it once",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar(\x00|  \x00)": "this is an archive: extract it, and name one file",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "this is a workbook or a zip archive: save the data as CSV",
    rb"Obj\x01": _CONVERT_MESSAGE.format("an Avro file, and olos reads Avro only from a topic"),
    rb"ARROW1\x00": _CONVERT_MESSAGE.format("an Arrow or Feather file"),
    rb"SQLite format 3\x00": _CONVERT_MESSAGE.format("an SQLite database"),
    rb"<stata_dta>|\$FL[23]@|\x00{12}\xc2\xea": _CONVERT_MESSAGE.format("a Stata, SPSS or SAS file"),
    rb"(RDX[23]\n)?X\n\x00": _CONVERT_MESSAGE.format("an R data file"),
}


def reject_unsupported_format(first_bytes: bytes) -> None:
    """Raise UsageError if ``first_bytes`` start with the signature of an unsupported format."""
    for signature, message in _MESSAGES_BY_SIGNATURE.items():
        if re.match(signature, first_bytes, re.DOTALL):
            raise UsageError(message)
