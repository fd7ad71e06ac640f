"""The words in which the anatomy says what a tensor is."""

from enum import Enum, StrEnum, auto


class Purpose(Enum):
    """The kind of numbers that a tensor holds, which decides what is normal for it."""

    __hash__ = object.__hash__  # That of an enum is in Python, and slow.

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
LEARNED = (*MATRICES, Purpose.SCALE, Purpose.BIAS)


class Role(StrEnum):
    """What a tensor's module does in the model. A bias has the role of its weight."""

    EMBEDDING = "embedding"
    POSITIONS = "positions"
    QUERY = "query"
    KEY = "key"
    VALUE = "value"
    QUERY_KEY_VALUE = "query, key and value"
    OUTPUT = "output"
    """Of attention."""
    GATE = "gate"
    UP = "up"
    GATE_UP = "gate and up"
    DOWN = "down"
    ROUTER = "router"
    NORM = "norm"
    HEAD = "output head"


EMBEDDINGS = (Role.EMBEDDING, Role.POSITIONS)
FUSED = {
    Role.QUERY_KEY_VALUE: (Role.QUERY, Role.KEY, Role.VALUE),
    Role.GATE_UP: (Role.GATE, Role.UP),
}
"""With the parts in their usual order."""


class Bookkeeping(StrEnum):
    """Why a stored tensor is no weight of the model."""

    BATCH_COUNTER = "a batch counter"
    BUFFER = "a fixed buffer"
    TRAINING = "training state"
    ACTIVATION_SCALE = "a scale of activations"
    UNUSED = "not used by the model"
    NOT_CONVERTED = "not converted"
    IN_METADATA = "in the other side's metadata"
    NOT_LOADED = "not loaded"
    NOT_ADAPTED = "not adapted"
    GRAPH_CONSTANT = "a constant of the graph"


class Hint(Enum):
    """What a name suggests besides. Each excuses values that would otherwise be a finding."""

    MASK = auto()
    OBSERVER = auto()
    """A quantizer's least or greatest value so far."""
    BEST_SCORE = auto()
    COUNTER = auto()
    """A count of steps, or a setting of the schedule."""
    STATE = auto()
    """A buffer, or a figure of the training, under a name that nothing learned has."""
    STARTS_AT_ZERO = auto()
    """A head, or a table of positions or segments."""
    ENDS_BRANCH = auto()
    """The last weight of a residual branch."""
    LINEAR = auto()
    """Of a dense layer, and so no embedding."""
    SECOND_MODEL = auto()
    """Of a copy, such as a moving average or a teacher."""
    ACTIVATIONS = auto()
    """In a quantized model, a scale or zero point of activations."""
    SCALE = auto()
    """A quantizer's scale or zero point of anything."""
    ZERO_POINT = auto()
    BIAS = auto()
    FIRST_FACTOR = auto()
    """LoRA's A, whose gradient is zero while B is."""
    HEAD = auto()
    """Any last layer that may be tied to an embedding."""
    VARIANCE = auto()
    EXPERTS = auto()
    POSITIONS = auto()
    """The numbers 0, 1, 2 and so on."""
    STEP = auto()
    """In an optimizer's state, its count of steps."""
    LEARNED = auto()
    """It has a word that only learned tensors have."""
