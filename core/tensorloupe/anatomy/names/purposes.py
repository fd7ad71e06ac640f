"""What a tensor is for, told from its name, type and shape. That decides what is normal for it."""

import re
from enum import Enum, auto
from functools import lru_cache

from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.snapshot import Entry, Operation


class Purpose(Enum):
    WEIGHT = auto()
    """A learned matrix or kernel."""
    TABLE = auto()
    """An embedding or a language model's head: a row for each token or position."""
    UPDATE = auto()
    """A weight that starts at zero by design, such as LoRA's second matrix."""
    CODES = auto()
    """A weight in integers or 8-bit floats, whose scale lies elsewhere."""
    SCALE = auto()
    """A normalization's gain."""
    BIAS = auto()
    GRADIENT = auto()
    MOMENT = auto()
    """An optimizer's state, or a running statistic."""
    DATA = auto()
    """Numbers of which nothing more is known."""
    FIXED = auto()
    """Counters, masks, constants and the like, which may hold any finite value."""


MATRICES = (Purpose.WEIGHT, Purpose.TABLE)

_SMALLEST_MATRIX = 16
_NO_DIGITS = str.maketrans("/", ".", "0123456789:")


def _words(*words: str) -> re.Pattern[str]:
    """Finds one of the words between dots, underscores or the ends of a name."""
    return re.compile(f"(?<![a-z])(?:{'|'.join(words)})(?![a-z])")


_MOMENT = _words(
    *("optimizers?", "optim", "opt_state", "adamw?", "exp_avg", "momentum_buffer", "square_avg"),
    *("grad_avg", r"(?:running|moving)_(?:mean|var|variance)", "batch_stats"),
    *(r"^state\.\.[a-z_]+$", r"(?<=\.)(?:mu|nu)(?=\.params\.)"),
)
_GRADIENT = re.compile(r"(?:^|\.)(?:grads?|gradients?)(?:\.|$)|_grad(?:ient)?$")
_FIXED = _words(
    *("masks?", "masked_bias", "constant(?:ofshape)?", "rope_freqs", "rope_factors", "inv_freq"),
    *("freqs_cis", "(?:cos|sin)_cached", "rotary", "blur", "anchors?", "zero_point", "absmax"),
    *("(?:weight|input|output)_(?:global_)?scale", "(?:min|max)_val", "amax", "rng", "sinusoidal"),
    *("i?stft", "dft", "(?:mel|forward|inverse)_basis", "mel_filters", "filterbank"),
)
# Sums over a data set, such as llama.cpp's importance matrix, grow with its length.
_SUM_LEAF = re.compile(r"(?:\w+_)?(?:sums?|sum_?sq\w*|sum_of_squares|counts?|cluster_size|hessian)")
# A module may be named for masks, as a mask decoder is, and still learn.
_LEARNED_LEAF = re.compile(r"weight|kernel|bias")
_MASK = _words("masks?")
_WEIGHT_LEAF = re.compile(
    r"(?:\w+_)?(?:weights?|kernel|embeddings?)|w|w_?[a-z]|w_(?:in|out)|weight_(?:v|orig|[ih][hr]_\w+)"
    r"|embed|wte|wpe|lm_head|original|vars|\w+_proj|\w*lora_?\w+|onnx(?:matmul|conv|convtranspose|gemm|lstm|gru)_"
)
_TAKES_WEIGHT = ("MatMul", "Gemm", "Conv")
_BIAS_LEAF = re.compile(r"(?:\w+_)?bias(?:_\w+)?|beta|b")
_SCALE_LEAF = re.compile(r"weight|gamma")
_NORM = re.compile(r"norm(?:alization)?(?:_[a-z]*)?$|(?<![a-z])(?:ln|bn|gn|grn)(?![a-z])")
_TABLE = re.compile(
    r"emb|^(?:wte|wpe|shared|lut)$|lm_head|^output_projection$|relative_attention_bias"
)
_UPDATE = _words(
    *("lora_?(?:b|up|embedding_a)", r"lora\.up", r"lora_linear_layer\.up", "zero_convs?", "adaln"),
    *("controlnet_(?:[a-z]+_)*blocks?", r"controlnet_cond_embedding\.conv_out", "middle_block_out"),
    *("hada_w_[ab]", "lokr_w", "oft_(?:r|blocks)", r"adapters?\.(?:[a-z_]*\.)*(?:adapter_)?up"),
)


def purpose_of(name: str, entry: Entry) -> Purpose:
    array = entry.array
    kind = kind_of(array.dtype)
    if kind not in (Kind.FLOAT, Kind.INTEGER) or entry.packed or entry.labels or not array.size:
        return Purpose.FIXED
    shape = array.shape
    is_matrix = len(shape) > 1 and array.size >= _SMALLEST_MATRIX
    # One output makes a matrix of one row; any other tensor with one long axis is a vector.
    is_matrix &= max(shape, default=1) < array.size or (len(shape) == 2 and shape[0] == 1)
    purpose = _by_file(entry.file) or _by_name(name.lower().translate(_NO_DIGITS), is_matrix)
    if purpose is Purpose.DATA and is_matrix and _is_graph_weight(name, entry.feeds):
        purpose = Purpose.WEIGHT
    if kind is Kind.INTEGER or array.dtype.itemsize == 1:
        return Purpose.CODES if purpose is Purpose.WEIGHT else Purpose.FIXED
    if purpose is Purpose.TABLE and len(shape) > 2:
        return Purpose.WEIGHT
    is_lone = array.size == 1 and purpose in (Purpose.DATA, Purpose.MOMENT)
    # GPT-2 calls its causal mask a bias.
    return Purpose.FIXED if is_lone or (purpose is Purpose.BIAS and len(shape) > 3) else purpose


def may_be_codes(name: str, entry: Entry) -> bool:
    """Whether it is a matrix of integers or 8-bit floats that no name explains otherwise."""
    array = entry.array
    kind = kind_of(array.dtype)
    is_narrow = kind is Kind.INTEGER or (kind is Kind.FLOAT and array.dtype.itemsize == 1)
    if not is_narrow or array.dtype.itemsize > 4 or array.size == max(array.shape, default=1):
        return False
    purpose = _by_name(name.lower().translate(_NO_DIGITS), True)
    return purpose in (*MATRICES, Purpose.UPDATE, Purpose.DATA)


def _is_graph_weight(name: str, node: Operation | None) -> bool:
    return node is not None and node.op.startswith(_TAKES_WEIGHT) and node.inputs[1:2] == (name,)


@lru_cache(maxsize=256)
def _by_file(file: str) -> Purpose | None:
    """A file of gradients or of an optimizer's state names its tensors after the weights."""
    stem = re.split(r"[/\\]", file)[-1].lower()
    if re.match(r"(?:grads?|gradients?)(?:[-_]?(?:step)?[-_]?[0-9]+)?\.", stem):
        return Purpose.GRADIENT
    return Purpose.MOMENT if re.match(r"optimizer(?:[-_]?[0-9]+)?\.", stem) else None


@lru_cache(maxsize=4096)
def _by_name(name: str, is_matrix: bool) -> Purpose:
    """`name` is in lower case and without digits, so that all layers share one answer."""
    *_, parent, leaf = ["", "", *filter(None, name.split("."))]
    if _MOMENT.search(name):
        return Purpose.MOMENT
    if _GRADIENT.search(name):
        return Purpose.GRADIENT
    if _SUM_LEAF.fullmatch(leaf):
        return Purpose.FIXED
    if _FIXED.search(_MASK.sub("", name) if _LEARNED_LEAF.fullmatch(leaf) else name):
        return Purpose.FIXED
    if _UPDATE.search(name):
        return Purpose.UPDATE
    if _BIAS_LEAF.fullmatch(leaf):
        return Purpose.BIAS
    is_norm = _NORM.search(parent) is not None
    if (_SCALE_LEAF.fullmatch(leaf) and (is_norm or not is_matrix)) or (
        is_norm and leaf == "scale"
    ):
        return Purpose.SCALE
    if not is_matrix or is_norm or not _WEIGHT_LEAF.fullmatch(leaf):
        return Purpose.DATA
    is_table = _TABLE.search(parent) or _TABLE.search(leaf) or name == "output.weight"
    return Purpose.TABLE if is_table else Purpose.WEIGHT
