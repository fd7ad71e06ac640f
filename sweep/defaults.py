"""Writes the defaults that transformers gives each model type, for the keys that decide answers."""

import dataclasses
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub.errors import StrictDataclassError

from tensorloupe.anatomy.settings import terms
from tensorloupe.anatomy.settings.keys import DECISIVE, HARMLESS, OFF_IF_NULL

_PATH = Path(terms.__file__).with_name("defaults.json")


def _flat(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield terms.common_name(key), value
    elif key.startswith("rope_"):
        for inner, each in value.items():
            yield from _flat(each, f"{key}.{inner}")


def _defaults(kind: type) -> dict[str, Any]:
    """Without those that the class works out from other settings."""
    declared = {field.name: field.default for field in dataclasses.fields(kind)}
    found = {}
    for key, value in kind().to_dict().items():
        is_plain = declared.get(key, dataclasses.MISSING) == value and value is not None
        if is_plain or key.startswith("rope_") or (value is None and OFF_IF_NULL.search(key)):
            found |= _flat(value, key)
    matters = re.compile(f"{DECISIVE.pattern}|{OFF_IF_NULL.pattern}|^tie_word_embeddings$")
    return {
        key: value
        for key, value in sorted(found.items())
        if matters.search(key) and not (HARMLESS.search(key) or isinstance(value, list | tuple))
    }


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    lines = []
    for name, kind in sorted(transformers.CONFIG_MAPPING.items()):
        try:
            found = _defaults(kind)
        except (ValueError, TypeError, ImportError, OSError, StrictDataclassError):
            continue  # It needs arguments, or another library.
        lines.append(f"{json.dumps(name)}:{json.dumps(found, separators=(',', ':'))}")
    _PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{len(lines)} model types of transformers {transformers.__version__}")


if __name__ == "__main__":
    main()
