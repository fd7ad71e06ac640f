"""From the pickles of one file to its contents, with everything that PyTorch may have put there."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.pickled import callables
from tensorloupe.formats.pickled.meanings import Meaning
from tensorloupe.formats.pickled.records import Mentions
from tensorloupe.formats.pickled.tree import browse
from tensorloupe.formats.pytorch import optimizers
from tensorloupe.formats.pytorch.storages import Storages
from tensorloupe.formats.pytorch.tensors import torch_meanings
from tensorloupe.formats.pytorch.wrappers import module_meanings
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Trait

_LONE_NAME = "tensor"
"""The same for every file, so that two of them pair."""


@dataclass(slots=True)
class Listing:
    contents: Contents
    mentions: Mentions = field(default_factory=Mentions)
    """To be given to every `load`."""
    _understood: set[str] = field(default_factory=set)

    def add(
        self,
        root: object,
        find: Callable[[str], Storage] | None = None,
        *,
        byte_order: str = "little",
        cut: str = "",
        prefix: str = "",
        lone_name: str = _LONE_NAME,
        extra: Mapping[str, Meaning] | None = None,
    ) -> None:
        """List what a pickle holds. `find` gives the storage for a key."""
        self.contents.traits |= Trait.PICKLED
        storages = Storages(find or self._lacking, self.contents, byte_order != sys.byteorder, cut)
        rebuilders = torch_meanings(storages, self.mentions)
        self._understood.update(rebuilders)
        meanings = {**rebuilders, **module_meanings(self.mentions.names), **(extra or {})}
        browsed = browse(root, self.contents, meanings, prefix=prefix, lone_name=lone_name)
        optimizers.label(self.contents, browsed)

    def report_callables(self) -> None:
        callables.report(self.contents, self.mentions.names, self._understood)

    def finish(self) -> Contents:
        """The contents, with their findings and one sentence for all damage."""
        self.report_callables()
        self.contents.sum_up_damage()
        return self.contents

    def _lacking(self, key: str) -> Storage:
        raise Error(
            f"{self.contents.source} is only the pickle of a PyTorch checkpoint, without its "
            "values; open the zip that it came from."
        )
