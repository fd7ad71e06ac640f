"""What an adapter's headers alone show to be wrong: it would load nothing, or not everything."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorloupe.anatomy.adapters.factors import PEFT_PREFIX, Module, modules_of
from tensorloupe.anatomy.adapters.methods.site import Site
from tensorloupe.anatomy.adapters.methods.tokens import ROWS
from tensorloupe.anatomy.adapters.options import AllOptions, Options
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tensor.text import counted

_WRAPPER = re.compile(
    r"^(?:module\.)+(?=base_model\.)|(?<=^base_model\.model\.)(?:base_model\.model|module)\."
    r"|\b_(?:orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module|forward_module)\."
)


class Flaw(NamedTuple):
    tensors: tuple[str, ...]
    clause: str
    """To follow "In B,"."""
    is_fatal: bool = True
    """If not, the rest of the adapter loads."""

    @property
    def finding(self) -> Finding:
        return Finding("adapter", "warning", self.tensors, self.clause[0].upper() + self.clause[1:])


def flaws_of(adapter: Snapshot) -> Iterator[Flaw]:
    modules, options = modules_of(adapter), AllOptions(adapter)
    if not (adapter.entries or adapter.damage):
        yield Flaw((), "the adapter has no tensors, so loading it changes nothing.")
    if empty := tuple(n for m in modules for n in _empty(adapter, m)):
        yield Flaw(
            empty,
            f"the adapter has {counted(len(empty), 'empty tensor')}, such as {empty[0]}. That is "
            "what a save under DeepSpeed's ZeRO-3 leaves, unless it gathers the weights first.",
        )
    if wrapped := [(m, prefix) for m in modules if (prefix := _wrapper(m, options.of(m)))]:
        is_all = len(wrapped) == len(modules)
        which = "the adapter's keys" if is_all else "some of the adapter's keys"
        yield Flaw(
            tuple(name for module, _ in wrapped for name in module.parts.values()),
            f"{which} have a wrapper's prefix, “{wrapped[0][1]}”, so PEFT would load none of them.",
        )
    elif left := [m for m in modules if not is_loaded(m, options.of(m))]:
        is_all = len(left) == len(modules)
        which = "all" if is_all else f"{len(left):,} of the {len(modules):,}"
        yield Flaw(
            tuple(name for module in left for name in module.parts.values()),
            f"the adapter's config leaves out {which} modules that it has tensors for, such as "
            f"{left[0].path}, so PEFT would not load those. See its target_modules, "
            "exclude_modules and layers_to_transform.",
            is_all,
        )
    if not empty:
        yield from misranked([site_of(adapter, module, options) for module in modules])
    if bare := [
        m for m in modules if "adapter.peft_type" in adapter.metadata and PEFT_PREFIX not in m.stem
    ]:
        yield Flaw(
            tuple(name for module in bare for name in module.parts.values()),
            f"the adapter's keys, such as {bare[0].name}, lack the prefix “{PEFT_PREFIX}”, so "
            "PeftModel.from_pretrained would load none of them.",
            is_fatal=False,
        )


def misranked(sites: Sequence[Site]) -> Iterator[Flaw]:
    """The factors of stacked experts hold the ranks of all experts together, and are left out."""
    for site in sites:
        is_stack = site.key.endswith("experts") or site.options.parameters_in(site.key)
        if site.options.kind == "LORA" and site.has("down") and not is_stack:
            stated = site.options.number("r", "rank_pattern", site.key)
            shape = site.array("down").shape
            if stated and shape[1:] and shape[0] != stated and is_loaded(site.module, site.options):
                clause = (
                    f"the adapter's config gives {site.key} the rank {stated:g}, but its factors "
                    f"have {shape[0]:,}, so PEFT would refuse it."
                )
                yield Flaw(tuple(site.module.parts.values()), clause)
                return


def is_loaded(module: Module, options: Options) -> bool:
    """The config and the tensors are saved together, so it takes a sign to the contrary."""
    if _wrapper(module, options):
        return False
    return ROWS in module.parts or options.targets(options.key_of(module)) is not False


def site_of(adapter: Snapshot, module: Module, options: AllOptions) -> Site:
    own = options.of(module)
    return Site(adapter, module, own, own.key_of(module))


def _wrapper(module: Module, options: Options) -> str:
    """A trainer's own state, which has no config, is loaded into the same wrappers again."""
    found = _WRAPPER.search(module.stem) if options.kind or options["r"] else None
    return found[0] if found and (PEFT_PREFIX in module.stem or options.component) else ""


def _empty(adapter: Snapshot, module: Module) -> list[str]:
    """AdaLoRA prunes a module to rank 0, and that keeps both axes."""
    arrays = {name: adapter.entries[name].array for name in module.parts.values()}
    is_pruned = "lora_E" in module.parts and all(len(a.shape) == 2 for a in arrays.values())
    return [] if is_pruned else [name for name, array in arrays.items() if not array.size]
