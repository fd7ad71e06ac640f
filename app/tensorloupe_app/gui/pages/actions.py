"""The words in which the menus and a page agree on what can be done."""

from typing import Literal

Need = Literal[
    "nothing", "page", "sheet", "values", "tensor", "zoom", "comparison", "tokens",
    "waiting", "withheld", "back", "forward", "still", "codes", "one tensor", "held",
    "run", "checkpoints", "series", "process", "following", "kept", "pairing", "two models",
    "tab", "figures", "report", "survey", "several",
]  # fmt: skip
"""What an action may need in order to be enabled."""

Command = Literal[
    "slider", "next step", "previous step", "first step", "latest step", "curves", "keep curve",
    "as model", "open step", "compare with last", "compare steps",
    "pause", "weights", "gradients", "activations", "evidence", "flow", "dependencies",
]  # fmt: skip
"""What only some kinds of page can do. One that meets an action's need has its command."""
