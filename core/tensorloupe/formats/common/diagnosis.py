"""Sentences for files that are not the checkpoints they were taken for."""

import codecs
import re

from tensorloupe.storage.base import Storage
from tensorloupe.tensor.text import counted, printable

RECORDING_ID = b"LOUP"
"""SQLite's application_id."""

_SAMPLE_BYTES = 64 * 1024
_APPLE_DOUBLE = b"\x00\x05\x16\x07"
_PACKAGES = (
    (rb"\x1f\x8b", "compressed with gzip"),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (rb"\xfd7zXZ", "compressed with xz"),
    (rb"BZh[1-9]1AY", "compressed with bzip2"),
    (rb".{257}ustar", "a tar archive"),
)


def recording_version(head: bytes) -> int | None:
    """From a file's first bytes. None unless it is a recording."""
    is_recording = head.startswith(b"SQLite format 3\0") and head[68:72] == RECORDING_ID
    return int.from_bytes(head[60:64]) if is_recording else None


def text_of(data: bytes) -> str:
    """Windows PowerShell saves UTF-16, with a mark."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def why_unknown(storage: Storage, wanted: str = "a checkpoint") -> str:
    """What a file is, that is not what was `wanted`."""
    name = storage.name
    head = storage.read(0, min(storage.size, _SAMPLE_BYTES))
    if not head:
        return f"{name} is empty (0 bytes)."
    if recording_version(head) is not None:
        return (
            f"{name} is a recording, which holds statistics and no values; "
            "read it with `tensorloupe history`."
        )
    if not any(head):
        part = "only zero bytes" if len(head) == storage.size else "zero bytes in place of a header"
        return f"{name} holds {part}, like a download that reserved its space and never finished."
    if head.startswith(_APPLE_DOUBLE):
        return f"{name} is macOS's record of attributes for the file of the same name without ._."
    for pattern, what in _PACKAGES:
        if re.match(pattern, head, re.DOTALL):
            return f"{name} is {what}; unpack it first."
    text = text_of(head).strip()
    if not re.search(r"[\x00-\x08\x0e-\x1a]", text) and text.count("\ufffd") <= len(text) // 10:
        return f"{name} is {_kind_of_text(text, wanted)}."
    if storage.size < 16:
        return f"{name} is cut off or not {wanted}: it has only {counted(len(head), 'byte')}."
    return f"{name} is not in a known format: its first bytes are not those of {wanted}."


def _kind_of_text(text: str, wanted: str) -> str:
    if re.match(r"version https://(git-lfs|hawser)", text):
        size = re.search(r"^size ([0-9]{1,20})", text, re.MULTILINE)
        content = f"the {int(size[1]):,} bytes" if size else "the bytes"
        return f"a Git LFS pointer, not {content} of {wanted}; fetch them with `git lfs pull`"
    if re.search(r" = \(\w{2,9}\) +\w{1,32}\([^\n]{0,400}\) = \{[0-9]+, [0-9]+, ", text):
        return (
            "the text of llama.cpp's eval-callback, which shows only a few values of each tensor; "
            "record them all with `tensorloupe trace MODEL.gguf`"
        )
    if text.startswith("<") and re.search(r"(?i)<(!doctype html|html|head|body)\b", text):
        title = re.search(r"(?i)<title>([^<]+)", text)
        titled = f" ({_excerpt(title[1])})" if title else ""
        return f"an HTML page{titled}, not {wanted}; a failed download may have saved it"
    if text.startswith("<"):
        message = re.search(r"<Message>([^<]+)", text)
        return f"an XML document, not {wanted}: {_excerpt(message[1] if message else text)}"
    kind = "a JSON document" if text.startswith(("{", "[")) else "plain text"
    return f"{kind}, not {wanted}: {_excerpt(text)}"


def _excerpt(text: str) -> str:
    words = " ".join(text.split())
    return f"“{printable(words[:80])}{'…' if len(words) > 80 else ''}”"


def cut_off(storage: Storage, expected: int, *, exactly: bool = True) -> str:
    """The start of a sentence about a file that should have `expected` bytes."""
    missing = expected - storage.size
    amount = f"{missing:,} of its {expected:,} bytes" if exactly else f"at least {missing:,} bytes"
    return f"{storage.name} is cut off: {amount} {'is' if missing == 1 else 'are'} missing"
