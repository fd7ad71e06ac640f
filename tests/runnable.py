"""Tiny models for the runtimes to run."""

import tokenizers
import torch
from torch import nn

WORDS = ["<unk>", "the", "cat", "sat", "on", "a", "mat", *"bcdefghijklm"]
WIDTH = 8


def save_tokenizer(folder):
    model = tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, WORDS[0])
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


def save_llama(folder):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(WORDS), num_hidden_layers=3, **sizes)
    config.eos_token_id = None
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(folder)
    save_tokenizer(folder)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return model


class _Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x, mask, past):
        both = torch.cat([past, torch.stack([self.k(x), self.v(x)], 1)], 2)
        scores = self.q(x) @ both[:, 0].transpose(1, 2)
        return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ both[:, 1], both


class _Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attn = nn.LayerNorm(WIDTH), _Attention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 12), nn.GELU(), nn.Linear(12, WIDTH))

    def forward(self, x, mask, past):
        attended, present = self.attn(self.norm(x), mask, past)
        return x + self.mlp(attended), present


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(len(WORDS), WIDTH), nn.Embedding(16, WIDTH)
        self.layers = nn.ModuleList([_Block(), _Block()])
        self.head = nn.Linear(WIDTH, len(WORDS))

    def forward(self, input_ids, attention_mask=None, position_ids=None, past_0=None, past_1=None):
        pasts = [torch.zeros(1, 2, 0, WIDTH) if p is None else p for p in (past_0, past_1)]
        cells = torch.arange(pasts[0].shape[2] + input_ids.shape[1])
        own = cells[pasts[0].shape[2] :]
        mask = (cells <= own[:, None])[None]
        mask = mask if attention_mask is None else mask & attention_mask[:, None].bool()
        x = self.words(input_ids) + self.places(own[None] if position_ids is None else position_ids)
        presents = []
        for layer, past in zip(self.layers, pasts, strict=True):
            x, present = layer(x, mask, past)
            presents.append(present)
        return self.head(x), *presents


def export(model, inputs, path, input_names=("x",), **options):
    names = list(input_names)
    torch.onnx.export(model, inputs, path, input_names=names, dynamo=False, **options)


def export_decoder(path):
    """With the inputs and outputs that optimum gives a decoder."""
    torch.manual_seed(0)
    model, ids = Decoder().eval(), torch.tensor([[1, 2]])
    pasts = {f"past_key_values.{at}": torch.randn(1, 2, 3, WIDTH) for at in range(2)}
    given = {"input_ids": ids, "attention_mask": torch.ones(1, 5).long(), "position_ids": ids + 2}
    axes = {name: {0: "batch", 1: name} for name in given}
    axes |= {name: {0: "batch", 2: "past"} for name in pasts}
    inputs, outputs = given | pasts, ["logits", "present.0", "present.1"]
    export(model, tuple(inputs.values()), path, inputs, output_names=outputs, dynamic_axes=axes)
    return model
