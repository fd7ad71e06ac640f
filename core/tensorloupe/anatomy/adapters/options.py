"""An adapter's options: from `adapter_config.json`, GGUF's keys, or diffusers' header."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from tensorloupe.anatomy.adapters.factors import Module
from tensorloupe.anatomy.adapters.patterns import matches
from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.formats.common.documents import flattened
from tensorloupe.tensor.snapshot import Plain, Snapshot

_OFF: tuple[Plain, ...] = (None, False, "", [])
_NUMBERED = re.compile(r"\.[^.]*\.(\d+)\.")


class Options:
    """Of one adapter, or of its part for one component of a pipeline."""

    def __init__(self, given: Mapping[str, Plain], component: str = "") -> None:
        self.given = given
        self.component = component
        self._tables: dict[str, dict[str, Plain]] = defaultdict(dict)
        for key, value in given.items():
            option, dot, inner = key.partition(".")
            if dot:
                self._tables[option][inner] = value

    def __getitem__(self, key: str) -> Plain:
        return self.given.get(key)

    @property
    def kind(self) -> str:
        """PEFT's `peft_type`, if there is one."""
        return str(self["peft_type"] or "").upper()

    @property
    def used(self) -> set[str]:
        """The options that are switched on."""
        return {key.partition(".")[0] for key, value in self.given.items() if value not in _OFF}

    def table(self, option: str) -> Mapping[str, Plain]:
        return self._tables.get(option, {})

    def listed(self, option: str) -> list[Plain]:
        value = self[option]
        return value if isinstance(value, list) else [] if value in (None, "") else [value]

    def key_of(self, module: Module) -> str:
        """The module's name as these options know it."""
        key = module.path.removeprefix(f"{self.component}.")
        # PEFT adapts the output of torch's MultiheadAttention as a part of that module.
        is_inner = module.stem.endswith(".base_layer.out_proj")
        return key.removesuffix(".out_proj") if is_inner else key

    def number(self, option: str, table: str, key: str) -> float | None:
        """PEFT takes the first pattern in the table that matches the end of the key."""
        for pattern, value in self.table(table).items():
            found = matches(pattern, key, as_ending=True)
            if found is not False:
                return number_in(value) if found else None
        return number_in(self.table(table).get(key, self[option]))

    def parameters_in(self, key: str) -> list[str]:
        """The names of the module's parameters that `target_parameters` takes."""
        split = (str(each).rpartition(".") for each in self.listed("target_parameters"))
        stack = key.endswith("experts")
        return [name for owner, _, name in split if (_ends(key, owner) if owner else stack)]

    def targets(self, key: str) -> bool | None:
        """Whether PEFT would adapt this module. None if the options do not tell."""
        if self.parameters_in(key) or (key.endswith("lm_head") and self["ensure_weight_tying"]):
            return True
        excluded, wanted = (self._names(f"{word}_modules", key) for word in ("exclude", "target"))
        if excluded:
            return False
        if wanted is False and key.endswith(("experts", ".gate")):
            # Experts are targeted under the names that they had before they were stacked.
            return None
        targets, layers = self["target_modules"], self.listed("layers_to_transform")
        if wanted and layers and isinstance(targets, list) and key not in targets:
            return self._layer_of(key) in layers
        return wanted

    def _names(self, option: str, key: str) -> bool | None:
        value = self[option]
        if isinstance(value, str) and value not in ("", "all-linear"):
            return matches(value, key)
        # Metadata keeps only the start of a long list.
        if not isinstance(value, list) or not value or str(value[-1]).startswith("…"):
            return None
        return any(_ends(key, str(each)) for each in value)

    def _layer_of(self, key: str) -> int | None:
        if not (patterns := self.listed("layers_pattern")):
            return int(found[1]) if (found := _NUMBERED.search(key)) else None
        numbers = list(re.finditer(r"\.(\d{1,9})(?=\.)", key))
        for pattern in patterns:
            for number in numbers:
                if matches(str(pattern), key[: number.start()], as_ending=True):
                    return int(number[1])
        return None


class AllOptions:
    """diffusers' header has a set for each component."""

    def __init__(self, snapshot: Snapshot) -> None:
        metadata, self._parts = snapshot.metadata, dict[str, Options]()
        own = {k[8:]: v for k, v in metadata.items() if k.startswith("adapter.")}
        if isinstance(header := metadata.get("lora_adapter_metadata"), str):
            own = {"lora_alpha": None}
            with suppress(ValueError, RecursionError):
                own = flattened(json.loads(header))
        self._whole = Options(own)
        if isinstance(header, str) and own and "lora_alpha" not in own:
            parts = {key.partition(".")[0] for key in own}
            self._parts = {part: Options(self._whole.table(part), part) for part in sorted(parts)}
        self.each = list(self._parts.values()) or [self._whole]

    def of(self, module: Module) -> Options:
        return self._parts.get(module.stem.partition(".")[0], self._whole)


def _ends(key: str, ending: str) -> bool:
    return key == ending or key.endswith(f".{ending}")
