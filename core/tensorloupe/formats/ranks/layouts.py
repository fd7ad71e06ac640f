"""How each trainer names its ranks' files. The readers load only when one is met."""

import re
from importlib import import_module

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder

DEEPSPEED = re.compile(r"(?:zero_pp_rank_([0-9]{1,6})_)?mp_rank_([0-9]{2})_model_states\.pt")
MEGATRON = re.compile(r"mp_rank_([0-9]{2})(?:_([0-9]{3}))?(?:_([0-9]{3}))?")
META = re.compile(r"consolidated\.([0-9]{2})\.(?:pth|pt|safetensors)")
VLLM = re.compile(r"model-rank-([0-9]{1,4})-part-([0-9]{1,5})\.safetensors")
UNCONSOLIDATED = re.compile(r"shard-([0-9]{5})-model-([0-9]{5})-of-([0-9]{5})\.safetensors")
TORCH = re.compile(r"(?i)(.*(?:rank|shard|part)[-_]?)([0-9]{1,6})(\D*\.(?:pt|pth|bin|ckpt))")

_BY_FILE = {
    "deepspeed": DEEPSPEED,
    "meta": META,
    "vllm": VLLM,
    "unconsolidated": UNCONSOLIDATED,
    "fsdp": TORCH,
}
_MERGED = re.compile(
    r"(pytorch_)?model(-[0-9]+-of-[0-9]+)?\.(safetensors|bin)|consolidated\.safetensors"
)


def layout_of(folder: Folder) -> str | None:
    """By names alone. A merged copy in the same folder is preferred."""
    files = folder.files() if folder.lists else []
    if not folder.lists or any(map(_MERGED.fullmatch, files)):
        return None
    if any(map(MEGATRON.fullmatch, folder.folders())):
        return "megatron"
    return next((name for name, form in _BY_FILE.items() if any(map(form.fullmatch, files))), None)


def joins(folder: Folder) -> bool:
    """Whether it opens as one model. Only the files' contents can tell that of some layouts."""
    if (layout := layout_of(folder)) not in ("fsdp", "deepspeed"):
        return layout is not None
    return bool(import_module(f"{__package__}.{layout}").is_joinable(folder))


def read_ranks(folder: Folder) -> Contents | None:
    """None if the files turn out not to be pieces of one model, or cannot be joined."""
    if (layout := layout_of(folder)) is None:
        return None
    contents: Contents | None = import_module(f"{__package__}.{layout}").read(folder)
    return contents
