"""Turns bytes that other tools saved into text. All guessing is left to charset-normalizer."""

from contextlib import suppress

WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_BYTE_ENCODINGS = ["utf_8", "cp1252", "cp1251", "cp866", "gbk", "cp932"]
"""UTF-8 and the commonest Windows code pages. Among all encodings, a short message often fits a wrong one best."""


def encoding_of(data: bytes, *, wide: bool = True) -> str:
    """The encoding that fits some bytes best, or UTF-8 if none does. `wide` allows UTF-16 and UTF-32."""
    wide = wide and b"\0" in data  # Almost any text of even length is valid UTF-16.
    if not wide:
        # Valid UTF-8 needs no guess. The library is slow to import, and reads "Intel®" as Japanese.
        with suppress(UnicodeDecodeError):
            data.decode()
            return "utf_8"
    from charset_normalizer import from_bytes

    candidates = _BYTE_ENCODINGS + WIDE_ENCODINGS if wide else _BYTE_ENCODINGS
    # A log may quote the `coding:` line of some other file, so such declarations are not followed.
    match = from_bytes(data, cp_isolation=candidates, preemptive_behaviour=False).best()
    return match.encoding if match else "utf_8"


def decode_text(data: bytes, *, wide: bool = True) -> str:
    """Decode a file or a line. Bytes that do not decode become U+FFFD, and line ends are left as they are."""
    return data.decode(encoding_of(data, wide=wide), errors="replace").removeprefix("\ufeff")
