"""SmolLM2 and GPT-2 against the ports of the tests: healthy in three types, and with each fault.

python -m sweep.ports [WORD]...    # only the cases whose line has all of these words
"""

import copy
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tensorloupe
from tests import ports

_MODELS = (
    ("HuggingFaceTB/SmolLM2-135M-Instruct", ports.LlamaPort, ports.LLAMA_FAULTS),
    ("openai-community/gpt2", ports.Gpt2Port, ports.GPT2_FAULTS),
)
_PROMPT = (
    "The weights matched to the last bit, and still the port wrote nonsense.\n"
    "So she printed every layer, for three days, until it was 4 a.m."
)
_TYPES = torch.float32, torch.bfloat16, torch.float16


def _layer(kind: str) -> int:
    """An epsilon changes nothing in a deep layer, whose values are large."""
    return 0 if kind == "epsilon" else 4


def main(*words: str) -> int:
    wrong = 0
    with tempfile.TemporaryDirectory() as folder:
        a, b = Path(folder, "a.trace"), Path(folder, "b.trace")
        for name, port, faults in _MODELS:
            cases = [(dtype, None, None) for dtype in _TYPES]
            cases += [(_TYPES[0], kind, layer) for kind in faults for layer in (_layer(kind), None)]
            cases += [(_TYPES[1], kind, _layer(kind)) for kind in faults]
            cases = [case for case in cases if all(w in f"{name} {case}" for w in words)]
            if not cases:
                continue
            model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
            ids = AutoTokenizer.from_pretrained(name)(_PROMPT, return_tensors="pt").input_ids
            with tensorloupe.trace(model, a):
                ports.loss_of(model(ids).logits, ids).backward()
            own = ids if port is ports.LlamaPort else ids[0]
            for dtype, kind, layer in cases:
                other = port(copy.deepcopy(model).to(dtype), ports.Faults(kind, layer))
                with tensorloupe.trace(other, b):
                    logits = other(own)
                    if not kind or faults[kind][-1] == "backward":
                        ports.loss_of(logits, own).backward()
                result = tensorloupe.compare(a, b).to_dict()
                found = result["divergence"]
                got = found and tuple(found[key] for key in ("a", "b", "cause", "phase"))
                wanted = kind and ports.expected_of(
                    faults, kind, layer, model.config.num_hidden_layers
                )
                if got == wanted and (kind or result["verdict"] == "equivalent"):
                    outcome = "right"
                else:  # bfloat16 may hide a small fault, and says so. It must not misplace one.
                    outcome = "hidden" if kind and not got and dtype != torch.float32 else "WRONG"
                wrong += outcome == "WRONG"
                print(outcome, name, dtype, kind, layer, "\n   ", result["summary"], flush=True)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
