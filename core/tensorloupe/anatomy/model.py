"""The model that a snapshot holds: not as it is stored, but as it computes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from tensorloupe.anatomy import graph
from tensorloupe.anatomy.adapters.factors import is_adapter
from tensorloupe.anatomy.axes import Axis, Layout
from tensorloupe.anatomy.families.family import Family
from tensorloupe.anatomy.families.table import family_of
from tensorloupe.anatomy.names.parts import Part, is_code_type, part_of
from tensorloupe.anatomy.names.reading import Reading, reading_of
from tensorloupe.anatomy.names.vocabulary import Bookkeeping, Hint
from tensorloupe.anatomy.quantization.methods import setting
from tensorloupe.anatomy.quantization.schemes import decoded_weights
from tensorloupe.anatomy.quantization.unknown import unknown_codes
from tensorloupe.anatomy.settings.defaults import defaults_of
from tensorloupe.anatomy.settings.settings import Settings
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.anatomy.settings.values import is_set
from tensorloupe.anatomy.stored_weights import StoredWeights
from tensorloupe.anatomy.weight import Weight
from tensorloupe.engine.cache.origins import Origins, derived
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.snapshot import Snapshot, Trait

_SIGNS_OF_CONFIG = ("model_type", *Term.TOKENS.in_config, *Term.CHANNELS.in_config)
_CONFIG = re.compile(rf"(|(?!config\.)[^.]+\.)config\.(?:{'|'.join(_SIGNS_OF_CONFIG)})")


class Model:
    """Every stored tensor is in `weights`, `bookkeeping` or `unexplained`, or is a companion of
    something there. All go by their stored names.

    Each fact is worked out from headers when it is first wanted. Only decoding reads anything: the
    few bytes in which some schemes keep a weight's shape.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.settings = Settings(snapshot)
        self.is_graph = Trait.GRAPH in snapshot.traits
        self.is_for_device = self.is_graph and Trait.ONNX not in snapshot.traits

    @cached_property
    def family(self) -> Family | None:
        return family_of(self.settings)

    @cached_property
    def weights(self) -> Mapping[str, Weight]:
        """The values that it computes with, decoded as they are read."""
        others = {*self.bookkeeping, *self.unexplained}
        return {name: weight for name, weight in self.tensors.items() if name not in others}

    @cached_property
    def bookkeeping(self) -> Mapping[str, Bookkeeping]:
        """The stored tensors that are no weights, each with its reason."""
        return {name: why for name in self.snapshot.entries if (why := self.bookkeeping_of(name))}

    @cached_property
    def unexplained(self) -> Mapping[str, Weight]:
        """Codes that no scheme has claimed, each with its obstacle."""
        return {name: weight for name, weight in self.quantized.items() if weight.obstacle}

    @cached_property
    def tensors(self) -> Mapping[str, Weight]:
        """Those three together, in stored order."""
        quantized, claimed = self.quantized, self._claimed
        return {
            name: quantized.get(name, weight)
            for name, weight in self.stored.items()
            if name in quantized or name not in claimed
        }

    @cached_property
    def stored(self) -> Mapping[str, Weight]:
        return StoredWeights(self.snapshot, self._origins)

    @cached_property
    def quantized(self) -> Mapping[str, Weight]:
        """The weights that are stored as codes, whether or not a scheme decodes them."""
        known = list(decoded_weights(self.snapshot))
        claimed = {name for each in known for name in (each.name, *each.companions)}
        found = (*known, *unknown_codes(self.snapshot, claimed))
        return {weight.name: self._with_origin(weight) for weight in found}

    @cached_property
    def is_quantized(self) -> bool:
        if self.quantized or setting(self.snapshot, "quant_method") is not None:
            return True
        return any(entry.decoded_from for entry in self.snapshot.entries.values())

    @cached_property
    def is_adapter(self) -> bool:
        return is_adapter(self.snapshot)

    @property
    def is_whole(self) -> bool:
        """Whether a tensor that it lacks is missing from the model, and not merely not at hand."""
        snapshot = self.snapshot
        is_part = any(each.kind in ("piece", "left_out") for each in snapshot.findings)
        return snapshot.is_whole and not (
            is_part or snapshot.damage or Trait.LIVE in snapshot.traits
        )

    @property
    def generates(self) -> bool:
        """Whether its config says that it predicts tokens."""
        return re.search("ForCausalLM|LMHeadModel", str(self.settings["architectures"])) is not None

    @property
    def is_tied(self) -> bool | None:
        """Whether the head is the embedding. None if the config does not tell."""
        given = self.settings["tie_word_embeddings"]
        if given is None and self.family and self.settings.model_type:
            given = (defaults_of(self.settings.model_type) or {}).get("tie_word_embeddings")
        is_nested = self.settings["text_config.model_type"] is not None
        return None if given is None or is_nested or self.settings.architecture else is_set(given)

    @property
    def is_export(self) -> bool:
        """Whether its format is one that models are converted to, and not trained in."""
        return self.is_graph or Trait.GGUF in self.snapshot.traits

    @cached_property
    def layouts(self) -> Mapping[str, Layout]:
        """One for each config, by what the names of its tensors begin with."""
        if self.settings.architecture:
            return {"": Layout(self.settings, self.family)}
        found = (_CONFIG.fullmatch(key) for key in self.snapshot.metadata if "config." in key)
        each = (Settings(self.snapshot, part) for part in sorted({m[1] for m in found if m}))
        return {settings.component: Layout(settings, family_of(settings)) for settings in each}

    @cached_property
    def suggested_names(self) -> Mapping[str, str]:
        """For a graph's nameless weights."""
        weights = (n for n in self.tensors if n not in self.bookkeeping) if self.is_graph else ()
        return graph.suggested_names(self.snapshot, weights)

    def part(self, name: str) -> Part:
        """Of a stored tensor."""
        return part_of(name, self.snapshot.entries[name])

    def layout_of(self, name: str) -> Layout | None:
        return self.layouts.get(name[: name.find(".") + 1]) or self.layouts.get("")

    def axes(self, name: str, reading: Reading | None = None) -> tuple[Axis, ...]:
        """Of a stored tensor. Nothing where they are not known, which is a normal answer."""
        entry, layout = self.snapshot.entries[name], self.layout_of(name)
        dtype = entry.array.dtype
        is_plain = kind_of(dtype) is Kind.FLOAT and not is_code_type(dtype) and not entry.packed
        # A graph lays its weights out as it pleases.
        if not (layout and is_plain) or entry.is_operand or entry.is_share:
            return ()
        return layout.axes((reading or reading_of(name)).template)

    def bookkeeping_of(self, name: str) -> Bookkeeping | None:
        reading, array = reading_of(name), self.snapshot.entries[name].array
        if name in self._claimed:
            is_factor = array.size == 1 and self.snapshot.entries[name].steps
            return Bookkeeping.GRAPH_CONSTANT if is_factor else None
        if reading.bookkeeping:
            return reading.bookkeeping
        if len(array.shape) == 4 and reading.may_be_causal_mask:
            return Bookkeeping.BUFFER
        if self.family and self.family.unused and re.search(self.family.unused, name):
            return Bookkeeping.UNUSED
        # Calibration sets these, so two quantizations of one model do not share them.
        if self.is_quantized and (
            Hint.ACTIVATIONS in reading.hints or (array.size == 1 and Hint.SCALE in reading.hints)
        ):
            return Bookkeeping.ACTIVATION_SCALE
        if self.is_graph and graph.is_calibrated(self.snapshot, name):
            return Bookkeeping.ACTIVATION_SCALE
        is_constant = self.is_graph and graph.is_constant(self.snapshot, name)
        return Bookkeeping.GRAPH_CONSTANT if is_constant else None

    @cached_property
    def _claimed(self) -> set[str]:
        return {name for each in self.quantized.values() for name in (each.name, *each.companions)}

    @cached_property
    def _origins(self) -> Origins:
        return Origins(self.snapshot)

    def _with_origin(self, weight: Weight) -> Weight:
        if not self._origins:
            return weight
        parts = map(self._origins.of, (weight.name, *weight.companions))
        # In a subtree, the names that told the scheme are not the stored ones.
        how = "decoded", weight.made_by, weight.name if self.snapshot.stored_names else ""
        return replace(weight, origin=derived(how, *parts))
