"""Holding what the product offers against a list of what its releases have promised."""

from pathlib import Path

FOLDER = Path(__file__).parent
STORED = FOLDER / "stored"
"""Files that releases wrote. They are never edited or made again: a new format adds its own."""


def assert_promised(offered, name):
    """`offered` are lines, and `name` is the list's file, in which # begins a comment."""
    listed = (FOLDER / name).read_text("utf-8").splitlines()
    promised = {line for line in listed if line and not line.startswith("#")}
    broken, new = sorted(promised - set(offered)), sorted(set(offered) - promised)
    assert not broken, "\n".join(["Programs rely on these, so they must stay:", *broken])
    assert not new, "\n".join([f"Add these to {name} if they are to be kept for ever:", *new])
