"""The public models that are measured."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

_WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class Model:
    label: str
    repository: str
    most_reads: float = 2
    """How many bare reads its figures may take. 16-bit values take more for their bytes."""

    def path(self) -> Path:
        """Its weights in the Hub cache, downloaded if they are not there."""
        cached = try_to_load_from_cache(self.repository, _WEIGHTS)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(self.repository, _WEIGHTS))


GPT2 = Model("GPT-2", "openai-community/gpt2")
SMOL = Model("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M", most_reads=2.5)
SMOL_INSTRUCT = Model("Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct")
DISTILBERT = Model("DistilBERT", "distilbert/distilbert-base-uncased")
SST2 = Model("SST-2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")

SINGLES = (GPT2, SMOL)
PAIRS = ((DISTILBERT, SST2), (SMOL, SMOL_INSTRUCT))
