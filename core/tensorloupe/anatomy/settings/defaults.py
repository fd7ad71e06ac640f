"""What transformers takes for a key that a config leaves out.

`make defaults` writes `defaults.json` from that library's config classes.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from tensorloupe.tensor.snapshot import Plain


def defaults_of(model_type: str) -> Mapping[str, Plain] | None:
    """By common name. A key that is not there is worked out from others, or means nothing."""
    return _table().get(model_type)


@cache
def _table() -> Mapping[str, Mapping[str, Plain]]:
    table: dict[str, dict[str, Plain]] = json.loads(
        (files(__package__) / "defaults.json").read_bytes()
    )
    return table
