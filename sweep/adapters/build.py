"""Makes each case's adapter, loads it again as a user would, and has its library merge it.

python -m sweep.adapters.build FOLDER [PATTERN]
"""

import json
import re
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from sweep import tiny
from sweep.adapters.cases import BASES, CASES, Case


def _base(case: Case, folder: Path) -> Any:
    name, model_type, settings = BASES[case.base]
    kind = getattr(transformers, name)
    if not (home := folder / "bases" / case.base).exists():
        tiny.save(name, tiny.config_of(model_type, **settings), home)
        if case.base.endswith(("-bf16", "-fine")):  # The others' values survive any cast.
            model = train(kind.from_pretrained(home), 0.002)
            model.to(torch.bfloat16 if case.base.endswith("bf16") else torch.float32)
            model.save_pretrained(home)
    kind = getattr(transformers, case.loaded_as or name)
    model = kind.from_pretrained(home, dtype=getattr(torch, case.dtype))
    if case.added_tokens:
        model.resize_token_embeddings(tiny.TOKENS + case.added_tokens, mean_resizing=False)
    return model


def train(model: Any, step: float = 0.05) -> Any:
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) * step)
    return model


def _prune(model: Any) -> None:
    """AdaLoRA's schedule, which leaves some modules with no rank at all."""
    tokens = torch.arange(8)[None]
    for step in range(4):
        model(input_ids=tokens, labels=tokens).loss.backward()
        model.base_model.update_and_allocate(step)
        model.zero_grad()


def build(name: str, case: Case, folder: Path) -> None:
    torch.manual_seed(0)
    home, config = folder / name, getattr(peft, f"{case.kind}Config")(**case.options)
    model = train(peft.get_peft_model(_base(case, folder), config))
    if case.kind == "AdaLora":
        _prune(model)
    model.save_pretrained(home / "adapter")
    for result, share in (("merged", 1.0), ("half", 0.5))[: 1 + _is_linear(case)]:
        model = peft.PeftModel.from_pretrained(_base(case, folder), home / "adapter")
        for layer in model.modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                layer.scale_layer(share)
        model.merge_and_unload().save_pretrained(home / result)
    note(home, case.base, is_known=case.is_known)


def _is_linear(case: Case) -> bool:
    """Whether half the scale gives half the update."""
    special = ("use_dora", "init_lora_weights")
    return case.kind == "Lora" and not any(key in case.options for key in special)


def note(home: Path, base: str, *, is_known: bool = True) -> None:
    (home / "case.json").write_text(json.dumps({"base": base, "is_known": is_known}))


def main(folder: str, pattern: str = "") -> None:
    from sweep.adapters import pipelines

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name, case in CASES.items():
        if re.search(pattern, name):
            shutil.rmtree(Path(folder, name), ignore_errors=True)
            build(name, case, Path(folder))
    for name in filter(re.compile(pattern).search, pipelines.CASES):
        pipelines.build(name, Path(folder), train)
        note(Path(folder, name), "unet")


if __name__ == "__main__":
    main(*sys.argv[1:])
