"""The statistics of one step: its weights, activations and gradients, and the update it makes."""

from collections.abc import Collection, Mapping

from tensorloupe.anatomy.names.regimes import (
    ACTIVATIONS,
    GRADIENTS,
    Regime,
    regime_of_buffer,
    regime_of_parameter,
)
from tensorloupe.live.inspector.store import Store
from tensorloupe.live.probe import samples
from tensorloupe.live.probe.modules import Modules
from tensorloupe.live.probe.samples import Sample
from tensorloupe.live.probe.tensors import Tensor, floats, shape_of
from tensorloupe.tensor.findings import Finding

ONLY_A_SHARE = Finding(
    "piece",
    "info",
    (),
    "This rank holds only a share of the gradients, and maybe of the weights. Their figures are "
    "those of its share, so norms are smaller than the whole model's.",
)


class Measurement:
    """Samples stay on their device until `store`."""

    def __init__(self, modules: Modules, limit: int, step: int) -> None:
        self._modules, self._limit, self._step = modules, limit, step
        self._samples: dict[str, Sample] = {}
        self._updated: dict[str, Sample] = {}
        self._outlines: dict[str, Sample] = {}
        self._flawed: dict[str, Sample] = {}
        self._masters: dict[str, Sample] = {}
        """Before the update, where the optimizer has a finer copy than the model."""
        self._has_weights = False

    def weights(self, flawed: Collection[str] = ()) -> None:
        """Before the update. Only the first call counts."""
        if not self._has_weights:
            self._has_weights = True
            self._take("", self._modules.state(), flawed)

    def activation(self, module: str, values: Tensor, *, is_flawed: bool = False) -> None:
        """Of a module's first call, or of the one at fault."""
        if is_flawed or ACTIVATIONS + module not in self._samples:
            self._take(ACTIVATIONS, {module: values}, [module] if is_flawed else [])

    def gradients(self, named: Mapping[str, Tensor], flawed: Collection[str] = ()) -> None:
        self._take(GRADIENTS, named, flawed)

    def masters(self, named: Mapping[str, Tensor], *, is_updated: bool) -> None:
        """Rounding to 16 bits hides a small update, or enlarges it, so that is taken from these."""
        for name, tensor in named.items():
            is_finer = tensor.itemsize > self._modules.parameters[name].itemsize
            if is_finer and (sample := samples.sample_of(tensor, self._limit)):
                (self._updated if is_updated else self._masters)[name] = sample

    def update(self, *, has_masters: bool) -> None:
        """After it."""
        for name, tensor in self._modules.parameters.items():
            is_rounded = has_masters and tensor.itemsize < 4
            is_trained = tensor.requires_grad and name in self._samples and not is_rounded
            if is_trained and (sample := samples.sample_of(tensor, self._limit)):
                self._updated[name] = sample

    def store(self, store: Store, *, saw_optimizer: bool = True) -> None:
        """Unless it did, weights that stayed as they were may be waiting for more gradients."""
        if not self._samples:
            return
        arrays, masters, updated, outlines, flawed = samples.on_host(
            self._samples, self._masters, self._updated, self._outlines, self._flawed
        )
        rows = samples.rows_of(self._samples, arrays, self._step)
        places = {name: at for at, name in enumerate(self._samples)}
        for name in updated.keys() & places.keys():
            change = samples.relative_change(masters.get(name, arrays[name]), updated[name])
            is_whole = len(updated[name]) == self._updated[name].size
            if change or (is_whole and saw_optimizer):  # A sample cannot prove a zero.
                rows["rel_change"][places[name]] = change
        for name, outline in outlines.items():
            samples.set_outline(rows[places[name]], outline)
        for name, counts in flawed.items():
            samples.set_counts(rows[places[name] : places[name] + 1], counts)
        store.append(list(places), rows, [self._regime(name) for name in places])

    def _take(self, prefix: str, named: Mapping[str, Tensor], flawed: Collection[str]) -> None:
        for name, tensor in named.items():
            by_rows = prefix == GRADIENTS and name in self._modules.embeddings
            take = samples.sample_of_rows if by_rows else samples.sample_of
            if sample := take(tensor, self._limit):
                self._samples[prefix + name] = sample
                if prefix and sample.size > self._limit:
                    self._outline(prefix + name, tensor, with_extremes=prefix == ACTIVATIONS)
                if name in flawed and (values := floats(tensor)) is not None:
                    self._flawed[prefix + name] = samples.count_flaws(values)

    def _outline(self, series: str, tensor: Tensor, *, with_extremes: bool) -> None:
        if outline := samples.outline_of(tensor, with_extremes=with_extremes):
            self._outlines[series] = outline

    def _regime(self, name: str) -> Regime:
        if (tensor := self._modules.parameters.get(name)) is not None:
            if not tensor.requires_grad:
                return "state"
            return regime_of_parameter(name, shape_of(tensor))
        buffer = self._modules.tensor(name)
        is_float = buffer is not None and buffer.is_floating_point()
        return regime_of_buffer(name) if is_float else "other"
