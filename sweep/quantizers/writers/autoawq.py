"""AutoAWQ's search for factors and clipping, with the decoder of its GEMM layers."""

import shutil
from functools import partial
from pathlib import Path

import torch
import transformers
from awq import AutoAWQForCausalLM
from awq.utils.packing_utils import dequantize_gemm

from sweep.quantizers.writers.llama import Right, linears, plain, samples, source


def _write(home: Path, **given) -> Right:
    source(home, torch.float16, **given)
    model = AutoAWQForCausalLM.from_pretrained(str(home / "source"), device_map="cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(home / "source")
    config = {"zero_point": True, "q_group_size": 64, "w_bit": 4, "version": "GEMM"}
    rows = samples().repeat(2, 1).tolist()
    model.quantize(tokenizer, config, calib_data=rows, max_calib_seq_len=32)
    model.save_quantized(str(home / "quantized"))
    # AutoAWQ switches sampling on as it saves, which is rightly told as a change.
    shutil.copy(home / "source" / "generation_config.json", home / "quantized")
    return {
        f"{name}.weight": plain(dequantize_gemm(m.qweight, m.qzeros, m.scales, 4, 64)).T
        for name, m in linears(model.model)
    }


CASES = {"gemm": _write, "gemm-grouped": partial(_write, num_key_value_heads=1)}
