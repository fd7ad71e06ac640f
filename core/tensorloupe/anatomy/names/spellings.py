"""How frameworks and authors spell what a tensor is. All of this is data, for `reading.py`.

Unless a table says otherwise, its patterns see a name in lower case, with dots between its parts
and without digits.
"""

from tensorloupe.anatomy.names.vocabulary import Bookkeeping, Hint, Role


def words(*each: str) -> str:
    """One of the words between dots, underscores or the ends of a name."""
    return f"(?<![a-z])(?:{'|'.join(each)})(?![a-z])"


_ATTENTION = r"(?:attn|attention)\w*\."
_FEED_FORWARD = r"(?:mlp|ffn?|feed_?forward|moe|experts?|densereludense)\w*(?:\.#)?\."

ROLES: dict[Role, tuple[str, ...]] = {
    Role.NORM: (r"\w*norm(?:alization)?\d*(?:_\w*)?", r"(?:\w+_)?(?:ln|bn|gn|grn)\d*(?:_\w*)?"),
    Role.POSITIONS: ("wpe", r"\w*pos\w*emb\w*", "embed_positions"),
    Role.EMBEDDING: ("wte", "shared", "lut", r"(?!embed_out)\w*emb\w*"),
    Role.HEAD: (r"\w*lm_head\w*", "embed_out", "output_projection", "^output"),
    Role.QUERY_KEY_VALUE: (
        *(r"(?:\w+_|w)?qkv(?:_proj)?", "query_key_value", "c_attn", "w_pack"),
        r"(?:attn|attention)\w*\.in_proj",
    ),
    Role.QUERY: ("q_proj", "query", "attn_q", "wq", "q_lin", "to_q", "q"),
    Role.KEY: ("k_proj", "key", "attn_k", "wk", "k_lin", "to_k", "k"),
    Role.VALUE: ("v_proj", "value", "attn_v", "wv", "v_lin", "to_v", "v"),
    Role.OUTPUT: (
        *("o_proj", "attn_output", "out_lin", r"to_out(?:\.#)?"),
        _ATTENTION + r"(?:o|wo|out|out_proj|c_proj|proj|dense|output\.dense)",
    ),
    Role.ROUTER: ("router", "ffn_gate_inp", r"(?:moe|mlp)\.gate", r"router\.layer"),
    Role.GATE_UP: ("gate_up_proj", "ffn_gate_up_exps"),
    Role.GATE: ("gate_proj", "ffn_gate(?:_exps|_shexp)?", "wi_0", _FEED_FORWARD + "w1"),
    Role.UP: (
        *("up_proj", "ffn_up(?:_exps|_shexp)?", "wi(?:_1)?", "c_fc", "dense_h_to_4h"),
        *(r"intermediate[._]dense", r"#\.fc1", _FEED_FORWARD + "(?:w3|fc1|lin1)"),
    ),
    Role.DOWN: (
        *("down_proj", "ffn_down(?:_exps|_shexp)?", "dense_4h_to_h", r"output[._]dense"),
        *(r"#\.fc2", _FEED_FORWARD + "(?:w2|wo|fc2|lin2|c_proj)"),
    ),
}
"""By the last parts of a module's path. Digits stay, and a number that is a whole part is `#`."""

LEAVES = r"weights?|bias|kernel|gamma|beta|scale|embeddings?|vars|#"
"""What follows a module's path."""
LAYERS = r"(?:^|\.)(?:layers?|blocks?|h)_([0-9]{1,9})\."
"""A layer's number where it is no part of its own, as Flax and TensorFlow write it."""

MOMENT = words(
    *("optimizers?", "optim", "opt_state", "adamw?", "exp_avg", "momentum_buffer", "square_avg"),
    *("grad_avg", r"(?:running|moving)_(?:mean|var|variance)", "batch_stats"),
    *(r"^state\.\.[a-z_]+$", r"(?<=\.)(?:mu|nu)(?=\.params\.)"),
)
GRADIENT = r"(?:^|\.)(?:grads?|gradients?)(?:\.|$)|_grad(?:ient)?$"
_BUFFERS = ("inv_freq", "masked_bias", "freqs_cis", "(?:cos|sin)_cached")
FIXED = words(
    *_BUFFERS,
    *("masks?", "constant(?:ofshape)?", "rope_freqs", "rope_factors", "rotary", "blur"),
    *("anchors?", "zero_point", "absmax", "(?:weight|input|output)_(?:global_)?scale"),
    *("(?:min|max)_val", "amax", "rng", "sinusoidal", "i?stft", "dft"),
    *("(?:mel|forward|inverse)_basis", "mel_filters", "filterbank"),
)
UPDATE = words(
    *("lora_?(?:b|up|embedding_a)", r"lora\.up", r"lora_linear_layer\.up", "zero_convs?", "adaln"),
    *("controlnet_(?:[a-z]+_)*blocks?", r"controlnet_cond_embedding\.conv_out", "middle_block_out"),
    *("hada_w_[ab]", "lokr_w", "oft_(?:r|blocks)", r"adapters?\.(?:[a-z_]*\.)*(?:adapter_)?up"),
)
OTHER_TABLES = r"relative_attention_bias"

# These match the whole of a name's last part.
SUM_LEAF = r"(?:\w+_)?(?:sums?|sum_?sq\w*|sum_of_squares|counts?|cluster_size|hessian)"
"""Sums over a data set, such as llama.cpp's importance matrix, grow with its length."""
LEARNED_LEAF = r"weight|kernel|bias"
WEIGHT_LEAF = (
    r"(?:\w+_)?(?:weights?|kernel|embeddings?)|w|w_?[a-z]|w_(?:in|out)"
    r"|weight_(?:v|orig|[ih][hr]_\w+)|embed|wte|wpe|lm_head|original|vars|\w+_proj|\w*lora_?\w+"
    r"|onnx(?:matmul|conv|convtranspose|gemm|lstm|gru)_"
)
BIAS_LEAF = r"(?:\w+_)?bias(?:_\w+)?|beta|b"
SCALE_LEAF = r"weight|gamma"

BOOKKEEPING: dict[Bookkeeping, str] = {
    Bookkeeping.BATCH_COUNTER: r"(?:^|\.)num_batches_tracked$",
    Bookkeeping.BUFFER: (
        rf"(?:^|\.)_?(?:{'|'.join(_BUFFERS)}|position_ids|token_type_ids|causal_mask"
        r"|rope_(?:freqs|factors_long|factors_short)\.weight|attn\._(?:[qkv]|prob)_scale)$"
    ),
    Bookkeeping.TRAINING: (
        r"^(?:(?:\w+_)?(?:optimi[sz]er\w*|opt_state\w*|optim[sgd]?(?:_\w*)?|rng\w*)"
        r"|callbacks|loops|hyper_parameters)(?:\.|$)"
        # TensorFlow's.
        r"|^save_counter$|\.optimizer_slot\.|^model\.optimizer\.|(?:^|\.)keras_api\.metrics\."
        r"|^(?:global_)?step$|^beta_power$|seed_generator|\.(?:adam|momentum|rmsprop)_?$"
        # A module of the model may have one of these names, and then has weights.
        r"|^(?:opt|(?:\w+_)?scheduler\w*|(?:(?:grad|amp|loss|fp)_?)?scaler\w*)"
        r"(?:$|\.(?!(?:.*\.)?(?:weight|bias|kernel)$))"
    ),
}
CAUSAL_MASK = r"\.(?:attn|attention)\.bias$"
"""If it has four axes. GPT-2 and its kin call their mask a bias."""

HINTS: dict[Hint, str] = {
    Hint.MASK: "mask",
    Hint.OBSERVER: r"(?:min|max)_val$",
    Hint.BEST_SCORE: (
        r"(?<![a-z])(?:best|kth|lowest|highest|(?:min|max)_\w{0,32}(?:loss|score|metric))"
        r"[^.]{0,64}$"
    ),
    Hint.COUNTER: (
        r"^(?:callbacks|loops|lr_schedulers?|hyper_parameters)\.|(?:^|[._])(?:(?<!log_)steps?"
        r"|count|scaler|scheduler|param_groups|best(?:_\w+)?|(?:min|max)_vals?)(?:$|\.)"
    ),
    Hint.STATE: (
        r"(?:^|[._])(?:pe|tril|freqs|cos|sin|window|mean|std|loss(?:es)?|weight_u|betas"
        r"|alphas(?:_cumprod\w*)?|encoder\.embed_positions\.weight)$"
    ),
    Hint.STARTS_AT_ZERO: (
        r"pos|type_emb|relative|final_layer|(?:^|\.)(?:head|heads|head_dist|conv_out)\."
    ),
    Hint.LINEAR: r"proj|linear|dense|fc|attn|attention|mlp|ffn|classifier",
    Hint.SECOND_MODEL: words(
        *("ema", "swa", "teacher", "target", "ref", "reference", "momentum", "shadow"),
        *("averaged", "best", "master", "original_module"),
    ),
    Hint.ACTIVATIONS: (
        r"(?:^|\.)(?:(?:input|output|activation|act|prob|kv?|[qv])_(?:global_)?"
        r"(?:scale|zero_point)|scale_input|qscale_act)$"
    ),
    Hint.SCALE: r"(?:scale|zero_point)_?$",
    Hint.ZERO_POINT: r"zero_point$",
    Hint.BIAS: "bias",
    Hint.FIRST_FACTOR: "lora_(?:a|down)",
    Hint.HEAD: r"head|embed_out|^output\.|output_projection|decoder\.weight$",
    Hint.VARIANCE: r"(?:running_var|moving_variance)$",
    Hint.EXPERTS: r"experts|_exps|switch_mlp|_moe\.",
    Hint.POSITIONS: r"(?:^|\.)position_ids$",
    Hint.STEP: r"(?:^|\.)(?:step|count|iterations?)$",
    Hint.LEARNED: r"weight|bias|kernel|embed|lora",
}
ENDS_BRANCH = words(
    *("o", "o_proj", "c_proj", "proj", "out", "output", "down_proj", "fc2", "linear2", "w2", "wo"),
    *("conv[23]", "post", "out_layers", "modulation", "mod", "linear"),
)
"""With digits, since `fc1` ends no branch."""

GRADIENT_FILE = r"(?:grads?|gradients?)(?:[-_]?(?:step)?[-_]?[0-9]+)?\."
OPTIMIZER_FILE = r"optimizer(?:[-_]?[0-9]+)?\."
"""Such files name their tensors after the weights."""
