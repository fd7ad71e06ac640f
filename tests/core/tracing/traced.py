"""Recording a run, and reading it back with the safetensors library."""

from safetensors.torch import load_file

import tensorloupe
from tensorloupe.formats.local import open_path


class Traced:
    def __init__(self, path):
        snapshot = open_path(path)
        snapshot.close()
        assert not snapshot.damage
        self.trace, self.tensors = snapshot.trace, load_file(path)
        self.passes = self.trace.passes

    def calls(self, module, at=0):
        return [call for call in self.passes[at].calls if call.module == module]

    def call(self, module, at=0):
        (call,) = self.calls(module, at)
        return call

    def values(self, ports):
        return {port.slot: self.tensors[port.tensor] for port in ports}

    def sums(self, sketch):
        return self.tensors[sketch.row_sums], self.tensors[sketch.column_sums]


def traced(tmp_path, model, run, **options):
    with tensorloupe.trace(model, tmp_path / "run.trace", **options):
        run()
    return Traced(tmp_path / "run.trace")
