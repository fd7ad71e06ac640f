"""The settings that llama.cpp reads from a GGUF file, by `load_arch_hparams` in `src/models/`.

For other architectures a setting is worked into the weights, fixed in the code, or not used.
"""

from tensorloupe.anatomy.settings.terms import Term

_GRANITE = "granite granitemoe granitehybrid granite_swa"
_ROUTED = "afmoe beam cohere2moe deepseek2 deepseek32 dots1 exaone-moe flint glm-dsa glm4moe hy_v3"
_READ = {
    Term.ATTENTION_SCALE: _GRANITE,
    Term.EMBEDDING_SCALE: _GRANITE,
    Term.RESIDUAL_SCALE: _GRANITE,
    Term.LOGIT_SCALE: f"{_GRANITE} command-r cohere2 cohere2moe",
    Term.EXPERT_SCALE: f"{_ROUTED} bailingmoe2 laguna nemotron_h_moe",
    Term.NORMALIZES_EXPERTS: f"{_ROUTED} bailingmoe2 kolibri1 laguna nemotron_h_moe",
    Term.EXPERT_GROUPS: "deepseek2 deepseek32 dots1 glm-dsa glm4moe",
    Term.GROUPS_USED: "deepseek2 deepseek32 dots1 glm-dsa glm4moe",
    Term.TEMPERATURE: "mistral3",
    Term.CLAMP: "dbrx olmo",
    Term.ATTENTION_CAP: "gemma2=50",
    Term.LOGIT_CAP: "gemma2=30 gemma3 gemma4",
    Term.WINDOW: "afmoe beam cohere2 cohere2moe exaone4=4096 exaone-moe flint gemma2=4096 gemma3 "
    "gemma3n gemma4 gpt-oss granite_swa kolibri1 laguna mellum muse-glimmer olmo2",
    Term.SLIDING_BASE: "gemma3=10000 gemma3n=10000 gemma4=10000 gemma-embedding=10000 "
    "modern-bert=10000",
}
"""With what is taken without the key, if that is not to leave things as they are."""

MULTIPLIED = {("gemma-embedding2", Term.WINDOW): 2}
"""The converter writes another number on purpose: this window reaches both ways."""


def read_by(architecture: str) -> dict[Term, float]:
    """Each with the value that stands in for a missing key."""
    return {
        term: float(default or (term is not Term.NORMALIZES_EXPERTS))
        for term, listed in _READ.items()
        for name, _, default in (each.partition("=") for each in listed.split())
        if name == architecture
    }
