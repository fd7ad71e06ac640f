"""LoRA on a UNet, in diffusers' layout and in Kohya's, fused by diffusers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import peft
import torch
from safetensors.torch import save_file

_TARGETS = ["to_q", "to_v", "to_out.0", "proj_in", "conv1"]
CASES = {
    "diffusers": {"alpha_pattern": {"to_v": 1}, "rank_pattern": {"to_q": 2}},
    "diffusers-bf16": {},
    "diffusers-dora": {"use_dora": True},
    "kohya": {},
}


def _unet(folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    if not (home := folder / "bases" / "unet").exists():
        diffusers.UNet2DConditionModel(
            block_out_channels=(8, 16),
            layers_per_block=1,
            norm_num_groups=4,
            cross_attention_dim=12,
            attention_head_dim=2,
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        ).save_pretrained(home)
    return diffusers.UNet2DConditionModel.from_pretrained(home).to(dtype)


def build(name: str, folder: Path, train: Callable[[Any], Any]) -> None:
    torch.manual_seed(0)
    diffusers.logging.set_verbosity_error()
    pipeline, unet, home = diffusers.StableDiffusionPipeline, _unet(folder), folder / name
    config = peft.LoraConfig(r=4, lora_alpha=6, target_modules=_TARGETS, **CASES[name])
    unet.add_adapter(config)
    tensors = peft.get_peft_model_state_dict(train(unet))
    (home / "adapter").mkdir(parents=True, exist_ok=True)
    if name == "kohya":
        save_file(_as_kohya(tensors), home / "adapter" / "pytorch_lora_weights.safetensors")
    else:
        pipeline.save_lora_weights(
            home / "adapter", tensors, unet_lora_adapter_metadata=config.to_dict()
        )
    for result, share in (("merged", 1.0), ("half", 0.5))[: 1 + ("dora" not in name)]:
        unet = _unet(folder, torch.bfloat16 if name.endswith("bf16") else torch.float32)
        tensors, alphas, metadata = pipeline.lora_state_dict(
            str(home / "adapter"),
            weight_name="pytorch_lora_weights.safetensors",
            return_lora_metadata=True,
        )
        pipeline.load_lora_into_unet(tensors, alphas, unet, metadata=metadata)
        unet.fuse_lora(share)
        unet.unload_lora()
        unet.save_pretrained(home / result)


def _as_kohya(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    written = {}
    for key, values in tensors.items():
        module, factor, _ = key.rsplit(".", 2)
        stem = "lora_unet_" + module.replace(".", "_")
        written[f"{stem}.lora_{'down' if factor == 'lora_A' else 'up'}.weight"] = values
        # diffusers loses an attention layer's alpha, unless it is the commonest one.
        written[f"{stem}.alpha"] = torch.tensor(3.0 if "proj_in" in module else 6.0)
    return written
