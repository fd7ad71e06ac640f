"""Files that hold only the values of a model, which another file describes."""

import re
from collections.abc import Sequence

_HEADS = ((r"\.data-[0-9]{5}-of-[0-9]{5}$", ".index"), (r"\.bin$", ".xml"))
_OPENVINO_TOKENIZER = re.compile(r"openvino_(de)?tokenizer\.xml")


def head_of(file: str) -> str:
    """What TensorFlow or OpenVINO would call the file that describes this one, if either would."""
    return next((re.sub(end, own, file) for end, own in _HEADS if re.search(end, file)), "")


def parts_among(files: Sequence[str]) -> set[str]:
    """Those of a folder's files that are no checkpoint by themselves."""
    present = set(files)
    parts = {f for f in files if head_of(f) in present or _OPENVINO_TOKENIZER.fullmatch(f)}
    if any(file.endswith(".pte") for file in files):
        parts |= {file for file in files if file.endswith(".ptd")}
    return parts
