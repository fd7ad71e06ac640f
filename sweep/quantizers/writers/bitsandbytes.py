"""bitsandbytes through transformers, with the decoders of its `functional`."""

from functools import partial
from pathlib import Path

import transformers
from bitsandbytes import functional

from sweep.quantizers.writers.llama import Right, linears, plain, source


def _write(options: dict, home: Path, **given) -> Right:
    source(home, **given)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        home / "source", quantization_config=transformers.BitsAndBytesConfig(**options)
    )
    model.save_pretrained(home / "quantized")

    def decoded(weight):
        if hasattr(weight, "SCB"):
            return functional.int8_vectorwise_dequant(weight.data, weight.SCB)
        return functional.dequantize_4bit(weight.data, weight.quant_state)

    return {f"{name}.weight": plain(decoded(layer.weight)) for name, layer in linears(model)}


def _four(kind: str, nested: bool = False, **more) -> dict:
    chosen = {"bnb_4bit_quant_type": kind, "bnb_4bit_use_double_quant": nested}
    return {"load_in_4bit": True, **chosen, **more}


CASES = {
    "int8": partial(_write, {"load_in_8bit": True}),
    "nf4": partial(_write, _four("nf4")),
    "fp4": partial(_write, _four("fp4")),
    "nf4-nested": partial(_write, _four("nf4", True, bnb_4bit_quant_storage="bfloat16")),
    "fp4-nested-uneven": partial(_write, _four("fp4", True), intermediate_size=200),
}
