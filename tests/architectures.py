"""The tensor names of well-known models, as their libraries save them."""

import re
from itertools import product

_BRACES = re.compile(r"\{([^{}]*)\}")
WB = "{weight,bias}"
NORM = "{weight,bias,running_mean,running_var,num_batches_tracked}"


def expand(*patterns):
    """As a shell does: `{a,b}` and `{0..3}`."""
    names = []
    for pattern in patterns:
        choices = [_choices(p) if at % 2 else [p] for at, p in enumerate(_BRACES.split(pattern))]
        names += map("".join, product(*choices))
    return names


def _choices(text):
    first, dots, last = text.partition("..")
    return list(map(str, range(int(first), int(last) + 1))) if dots else text.split(",")


GPT2 = expand(
    "{wte,wpe}.weight",
    "h.{0..11}.{ln_1,attn.c_attn,attn.c_proj,ln_2,mlp.c_fc,mlp.c_proj}." + WB,
    "ln_f." + WB,
)
_LLAMA_REST = (
    "model.layers.{0..11}.{self_attn.q_proj,self_attn.k_proj,input_layernorm}.weight",
    "{model.embed_tokens,model.norm,lm_head}.weight",
)
LLAMA = expand(*_LLAMA_REST, "model.layers.{0..11}.mlp.{gate,up,down}_proj.weight")
MIXTRAL = expand(
    *_LLAMA_REST,
    "model.layers.{0..11}.block_sparse_moe.gate.weight",
    "model.layers.{0..11}.block_sparse_moe.experts.{0..7}.w{1..3}.weight",
)
QWEN_MOE = expand(
    *_LLAMA_REST,
    "model.layers.{0..11}.mlp.{gate,shared_expert_gate}.weight",
    "model.layers.{0..11}.mlp.shared_expert.{gate,up,down}_proj.weight",
    "model.layers.{0..11}.mlp.experts.{0..59}.{gate,up,down}_proj.weight",
)
BERT = expand(
    "bert.embeddings.{word,position}_embeddings.weight",
    "bert.encoder.layer.{0..11}.attention.{self.query,self.key,self.value,output.dense}." + WB,
    "bert.encoder.layer.{0..11}.{intermediate.dense,output.dense,output.LayerNorm}." + WB,
    "bert.pooler.dense." + WB,
)
T5 = expand(
    "{shared,encoder.final_layer_norm,decoder.final_layer_norm}.weight",
    "{en,de}coder.block.{0..5}.layer.0.SelfAttention.{q,k,v,o}.weight",
    "{en,de}coder.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
    "{en,de}coder.block.{0..5}.layer.{0,1}.layer_norm.weight",
    "encoder.block.{0..5}.layer.1.DenseReluDense.{wi,wo}.weight",
    "decoder.block.{0..5}.layer.1.EncDecAttention.{q,k,v,o}.weight",
    "decoder.block.{0..5}.layer.2.{DenseReluDense.wi,DenseReluDense.wo,layer_norm}.weight",
)
TIMM_RESNET = expand(
    "conv1.weight",
    "bn1." + NORM,
    "layer{1..4}.{0,1}.conv{1,2}.weight",
    "layer{1..4}.{0,1}.bn{1,2}." + NORM,
    "layer{2..4}.0.downsample.0.weight",
    "layer{2..4}.0.downsample.1." + NORM,
    "fc." + WB,
)
HF_RESNET = expand(
    "resnet.embedder.embedder.convolution.weight",
    "resnet.encoder.stages.{0..3}.layers.{0..2}.layer.{0..2}.convolution.weight",
    "resnet.encoder.stages.{0..3}.layers.{0..2}.layer.{0..2}.normalization." + NORM,
    "resnet.encoder.stages.{0..3}.layers.0.shortcut.convolution.weight",
    "resnet.encoder.stages.{0..3}.layers.0.shortcut.normalization." + NORM,
    "classifier.1." + WB,
)
WHISPER = expand(
    "model.encoder.conv{1,2}." + WB,
    "model.{en,de}coder.layers.{0..3}.{self_attn.q_proj,self_attn.out_proj,fc1,fc2}." + WB,
    "model.decoder.layers.{0..3}.encoder_attn.{q,v}_proj." + WB,
    "model.{en,de}coder.embed_positions.weight",
)
_RESNET = "{norm1,conv1,time_emb_proj,norm2,conv2}." + WB
_ATTENTION = [
    "{norm,proj_in,proj_out}." + WB,
    "transformer_blocks.0.attn{1,2}.{to_q.weight,to_k.weight,to_v.weight,to_out.0.weight}",
    "transformer_blocks.0.{norm1,norm2,norm3,ff.net.0.proj,ff.net.2}." + WB,
]
UNET = expand(
    "{conv_in,time_embedding.linear_1,time_embedding.linear_2,conv_out}." + WB,
    "down_blocks.{0..3}.resnets.{0,1}." + _RESNET,
    *("down_blocks.{0..2}.attentions.{0,1}." + tail for tail in _ATTENTION),
    "down_blocks.{0..2}.downsamplers.0.conv." + WB,
    "mid_block.resnets.{0,1}." + _RESNET,
    *("mid_block.attentions.0." + tail for tail in _ATTENTION),
    "up_blocks.{0..3}.resnets.{0..2}." + _RESNET,
    *("up_blocks.{1..3}.attentions.{0..2}." + tail for tail in _ATTENTION),
    "up_blocks.{0..2}.upsamplers.0.conv." + WB,
)
_SWIN_BLOCK = "{norm1,attn.qkv,attn.proj,norm2,mlp.fc1,mlp.fc2}." + WB
SWIN = expand(
    "{patch_embed.proj,head.fc}." + WB,
    "layers.{0,1,3}.blocks.{0,1}." + _SWIN_BLOCK,
    "layers.2.blocks.{0..17}." + _SWIN_BLOCK,
    "layers.{1..3}.downsample.{norm.weight,norm.bias,reduction.weight}",
)
GGUF = expand(
    "{token_embd,output_norm}.weight", "blk.{0..11}.{attn_q,attn_k,ffn_up,attn_norm}.weight"
)
KERAS = expand(
    "layers/dense{,_1,_2}/vars/{0,1}",
    "layers/conv2d{,_1}/vars/{0,1}",
    "layers/batch_normalization{,_1}/vars/{0..3}",
    "optimizer/vars/{0..21}",
)
KERAS_2 = expand("model_weights/dense/dense/{kernel,bias}:0") + [
    f"model_weights/dense_{n}/dense_{n}/{leaf}:0" for n in (1, 2, 3) for leaf in ("kernel", "bias")
]
FLAX = expand(
    "params/Transformer/encoderblock_{0..11}/LayerNorm_{0,2}/{scale,bias}",
    "params/Transformer/encoderblock_{0..11}/MlpBlock_3/Dense_{0,1}/{kernel,bias}",
    "params/Transformer/encoderblock_{0..11}/MultiHeadDotProductAttention_1/{query,key}/kernel",
    "params/{embedding,head}/{kernel,bias}",
)
TRAINING = [
    *(f"{copy}.{name}" for copy in ("model", "ema") for name in GPT2),
    *expand("optimizer.state.{0..147}.{step,exp_avg,exp_avg_sq}"),
    "rng_state",
]
