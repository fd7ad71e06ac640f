"""Which files are a dump, by their names. Only the reader of one that is found is imported."""

import re
from collections.abc import Iterable
from importlib import import_module

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery.candidates import has_usual_name

SGLANG_VALUE = re.compile(r"(?=.*(?<![a-z])dump_index=[0-9])(?=.*(?<![a-z])name=).*___.*\.pt")
SGLANG_PASS = re.compile(r"Pass([0-9]{5,9})\.pt")
DEBUG_TREE = re.compile(r".+_debug_tree_(FULL_TENSORS|SUMMARY)\.json")
ITERATION = re.compile(r"[0-9]{10}\.json")
LOGITS = re.compile(r"((?:llamacpp|pytorch)-.+)-tokens\.bin")

_READERS = {
    SGLANG_VALUE: "sglang.read_values",
    SGLANG_PASS: "sglang.read_passes",
    DEBUG_TREE: "debug_tree.read_folder",
    ITERATION: "polygraphy.read_folder",
    LOGITS: "logits.read_folder",
}


def read_dump(folder: Folder) -> Contents | None:
    """None unless the folder is a dump. One that also holds a model is that model."""
    files = folder.files()
    for pattern, reader in _READERS.items() if not _has_model(files) else ():
        if found := list(filter(pattern.fullmatch, files)):
            module, function = reader.split(".")
            read = getattr(import_module(f"tensorloupe.formats.dumps.{module}"), function)
            contents: Contents | None = read(folder, found)
            return contents
    return None


def is_dump(files: list[str]) -> bool:
    """Of those whose files' numbers would pass for the steps of a run."""
    is_named = any(SGLANG_VALUE.fullmatch(f) or SGLANG_PASS.fullmatch(f) for f in files)
    is_tree = any(map(DEBUG_TREE.fullmatch, files))
    return (is_named or is_tree) and not _has_model(files)


def is_logits(file: str, folder: Folder) -> bool:
    """Such a file has no header, so its first values may look like any other."""
    stem = file.removesuffix(".bin").removesuffix("-tokens")
    tokens = f"{stem}-tokens.bin"
    return file.endswith(".bin") and bool(LOGITS.fullmatch(tokens)) and folder.has(tokens)


def _has_model(files: Iterable[str]) -> bool:
    return any(
        has_usual_name(file) or file.endswith((".gguf", ".onnx", ".index.json")) for file in files
    )
