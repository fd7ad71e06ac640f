import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorloupe.anatomy.names.structure import find_structure
from tests import architectures as models
from tests.architectures import expand


def grids(names):
    """For each stack, its number of layers and of roles."""
    return {s.pattern: (len(s.layers), len(s.roles)) for s in find_structure(names).stacks}


def places(names):
    return {
        names[tensor]: (stack.layers[layer], stack.roles[role])
        for stack in find_structure(names).stacks
        for tensor, layer, role in stack.places
    }


EXPECTED = {
    "GPT2": {"h.#": (12, 12)},
    "LLAMA": {"model.layers.#": (12, 6)},
    "MIXTRAL": {"model.layers.#": (12, 7)},
    "QWEN_MOE": {"model.layers.#": (12, 11)},
    "BERT": {"bert.encoder.layer.#": (12, 14)},
    "T5": {"encoder.block.#": (6, 9), "decoder.block.#": (6, 14)},
    "TIMM_RESNET": {"layer#.#": (8, 18)},
    "HF_RESNET": {"resnet.encoder.stages.#.layers.#": (12, 24)},
    "WHISPER": {"model.encoder.layers.#": (4, 8), "model.decoder.layers.#": (4, 12)},
    "UNET": {
        "down_blocks.#.resnets.#": (8, 10),
        "down_blocks.#.attentions.#": (6, 24),
        "down_blocks.#": (3, 2),
        "mid_block.resnets.#": (2, 10),
        "up_blocks.#.resnets.#": (12, 10),
        "up_blocks.#.attentions.#": (9, 24),
        "up_blocks.#": (3, 2),
    },
    "SWIN": {"layers.#.blocks.#": (24, 12), "layers.#": (3, 3)},
    "GGUF": {"blk.#": (12, 4)},
    "KERAS": {
        "layers/dense_#": (3, 2),
        "layers/conv2d_#": (2, 2),
        "layers/batch_normalization_#": (2, 4),
        "optimizer/vars/#": (22, 1),
    },
    "KERAS_2": {"model_weights/dense_#": (4, 2)},
    "FLAX": {"params/Transformer/encoderblock_#": (12, 10)},
    "TRAINING": {"model.h.#": (12, 12), "ema.h.#": (12, 12), "optimizer.state.#": (148, 3)},
}


@pytest.mark.parametrize("model", EXPECTED)
def test_known_models_have_the_expected_layers_and_roles_in_any_order(model):
    names = getattr(models, model)
    assert grids(names) == grids(sorted(names)) == EXPECTED[model]


@pytest.mark.parametrize(
    ("model", "name", "layer", "role"),
    [
        ("GPT2", "h.10.ln_2.bias", "10", "ln_2.bias"),
        (
            "QWEN_MOE",
            "model.layers.2.mlp.experts.41.up_proj.weight",
            "2",
            "mlp.experts.*.up_proj.weight",
        ),
        ("TIMM_RESNET", "layer3.0.downsample.1.bias", "3.0", "downsample.1.bias"),
        ("KERAS", "layers/dense/vars/1", "0", "vars/1"),
        ("KERAS_2", "model_weights/dense/dense/kernel:0", "0", "kernel:0"),
    ],
)
def test_a_tensor_lies_at_its_layer_and_role(model, name, layer, role):
    assert places(getattr(models, model))[name] == (layer, role)


def test_layers_are_in_natural_order_and_the_rest_is_loose():
    names = sorted(models.GGUF)
    (stack,), loose = find_structure(names)
    assert stack.layers == tuple(map(str, range(12)))
    assert [names[at] for at in loose] == ["output_norm.weight", "token_embd.weight"]


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["fc{1..3}.{weight,bias}"], {"fc#": (3, 2)}),
        (["h.{0..2}.{norm1,norm2,norm3,norm4,q}.weight"], {"h.#": (3, 5)}),
        (["h.{0..2}.{mlp.0,mlp.2,mlp.4,mlp.6,q,k}.weight"], {"h.#": (3, 6)}),
        (["f.{0..5}.conv.{0.0,1.0,2}.weight", "f.{0..5}.conv.3.bias"], {"f.#": (6, 4)}),
        (["block{1..4}.layer{1..12}.conv{1,2}.weight"], {"block#.layer#": (48, 2)}),
        (["lora_te_layers_{0..11}_mlp_fc{1,2}.{up,down}.weight"], {"lora_te_layers_#": (12, 4)}),
    ],
)
def test_other_ways_of_numbering_are_understood(patterns, expected):
    assert grids(expand(*patterns)) == expected


@given(st.lists(st.lists(st.sampled_from([*"012./_a", "a_1/", "a/"])).map("".join), unique=True))
def test_every_tensor_has_exactly_one_place(names):
    stacks, loose = find_structure(names)
    placed = [place.tensor for stack in stacks for place in stack.places]
    assert sorted([*placed, *loose]) == list(range(len(names)))
