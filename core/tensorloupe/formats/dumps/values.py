"""A dump that is a row of values, with nothing known of the calls that made them."""

from collections import defaultdict
from collections.abc import Mapping

from tensorloupe.formats.common.contents import Contents, joined, surviving
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.readers import read_file
from tensorloupe.formats.trace.lone_values import lone_call
from tensorloupe.formats.trace.names import place_of
from tensorloupe.tensor.calls import Call, Pass, Trace
from tensorloupe.tensor.snapshot import Entry

LONE_NAMES = ("array", "tensor")
"""What a file's only tensor is called, if the file gives it no name."""


class Values:
    def __init__(self, source: str, format_name: str, runtime: str = "") -> None:
        self.contents = Contents(source, format_name)
        self._runtime = runtime
        self._passes: defaultdict[int, list[Call]] = defaultdict(list)
        self._turns: defaultdict[tuple[int, str], int] = defaultdict(int)

    def add(self, number: int, module: str, entry: Entry) -> None:
        name = place_of(number, "forward", module, self._turns[number, module])
        self._turns[number, module] += 1
        self.contents.add_entry(name, entry)
        self._passes[number].append(lone_call(module, name))

    def add_all(self, number: int, prefix: str, entries: Mapping[str, Entry]) -> None:
        for name, entry in entries.items():
            self.add(
                number, prefix if prefix and name in LONE_NAMES else joined(prefix, name), entry
            )

    def read(self, folder: Folder, file: str) -> Mapping[str, Entry]:
        return tensors_in(folder, file, self.contents)

    def finish(self) -> Contents:
        self.contents.refuse_if_all_is_lost()
        self.contents.sum_up_damage()
        passes = (Pass(n, "forward", tuple(calls)) for n, calls in sorted(self._passes.items()))
        self.contents.trace = Trace(tuple(passes), runtime=self._runtime)
        return self.contents


def tensors_in(folder: Folder, file: str, whole: Contents) -> Mapping[str, Entry]:
    """A file that cannot be read is damage to `whole`, and hides no other."""
    with surviving(whole.damage):
        part = read_file(folder.open(file), folder)
        whole.damage += part.damage
        whole.traits |= part.traits
        return part.entries
    return {}
