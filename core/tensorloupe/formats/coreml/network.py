"""The weights in the layers of a neural network, which is the older kind of model."""

from collections.abc import Iterator, Sequence

from tensorloupe.formats.common.constants import UNKNOWN_STEP, Constants
from tensorloupe.formats.common.contents import surviving
from tensorloupe.formats.common.elements import bit_fields, encoding_named
from tensorloupe.formats.common.protobuf import Message
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Step

_Weights = Sequence[tuple[str, int, Sequence[int]]]
"""The name, field and shape of each."""
_OPERATIONS = {
    100: "Conv",
    1471: "Conv",
    140: "Gemm",
    1045: "Gemm",
    150: "Gather",
    1040: "Gather",
    160: "BatchNormalization",
    1350: "LayerNormalization",
    245: "Mul",
    250: "Add",
    290: "Constant",
    1070: "Constant",
    130: "PRelu",
}
_UNREAD = (400, 410, 420, 430, 500, 605, 615)
"""Recurrent and custom layers, branches and loops."""
_QUANTIZATION = 40


def add_network(constants: Constants, network: Message) -> None:
    unread = []
    for layer in network.children(1):
        name = layer.text(1)
        if any(number in layer for number in _UNREAD):
            unread.append(name)
        for kind in _OPERATIONS.keys() & layer.fields.keys() if not layer.is_cut else ():
            with surviving(constants.damage):
                names = list(_add_layer(constants, name, kind, layer.child(kind)))
                constants.use(_OPERATIONS[kind], name, ["", *names])
    if unread:
        message = (
            f"{constants.contents.source} has recurrent, custom or nested layers, such as "
            f"{unread[0]!r}, whose weights are not read."
        )
        constants.contents.findings.append(Finding("left_out", "warning", (), message))


def _add_layer(constants: Constants, layer: str, kind: int, given: Message) -> Iterator[str]:
    if kind == 130:  # Of the activations, only PReLU has a weight.
        given = given.child(25)
    for leaf, number, shape in _weights(kind, given):
        if (weight := given.child(number)).fields.keys() & {1, 2, 30, 31}:
            yield _add_weight(constants, f"{layer}.{leaf}", shape, weight)


def _weights(kind: int, given: Message) -> _Weights:
    first, second = given.integer(1), given.integer(2)
    match kind:
        case 100:
            groups = max(given.integer(10), 1)
            channels = [second, first // groups] if given.integer(60) else [first, second]
            return ("weight", 90, channels + given.lengths(20)), ("bias", 91, [first])
        case 1471:
            channels = [first, second // max(given.integer(10), 1)]
            kernel = [given.integer(number) for number in (20, 21, 22)]
            return ("weight", 60, channels + kernel), ("bias", 61, [first])
        case 140 | 150 | 1040:
            return ("weight", 20, [second, first]), ("bias", 21, [second])
        case 1045:
            outputs = given.integer(6)
            return ("weight", 8, [outputs, given.integer(5)]), ("bias", 9, [outputs])
        case 160:
            leaves = ("weight", "bias", "running_mean", "running_var")
            return [(leaf, number, [first]) for number, leaf in enumerate(leaves, 15)]
        case 1350:
            return ("weight", 3, given.lengths(1)), ("bias", 4, given.lengths(1))
        case 245:
            return ("weight", 2, given.lengths(1)), ("bias", 5, given.lengths(4))
        case 130:
            alpha = given.child(1)
            return [("weight", 1, [alpha.packed(1).size // 4 or alpha.packed(2).size // 2])]
    return [("bias" if kind == 250 else "value", 2, given.lengths(1))]


def _add_weight(constants: Constants, name: str, shape: Sequence[int], weight: Message) -> str:
    coding = weight.child(_QUANTIZATION)
    bits = coding.integer(1)
    encodings = {
        1: encoding_named("float32"),
        2: encoding_named("float16"),
        30: bit_fields(bits, "big") if 1 <= bits <= 8 else None,
        31: encoding_named("int8"),
    }
    number = max(encodings, key=lambda each: weight.packed(each).size)
    data = weight.packed(number)
    name = constants.add(name, constants.array(name, encodings[number], shape, data, 0, data.size))

    def part(leaf: str, holder: Message, field: int) -> str:
        own, values = f"{name}/{leaf}", holder.packed(field)
        floats = constants.array(own, encodings[1], [values.size // 4], values)
        return constants.add(own, floats)

    if number < 30:
        return name
    rank, steps = len(shape), [UNKNOWN_STEP]
    if 101 in coding:
        linear = coding.child(101)
        steps = [Step("multiply", *constants.operand(part("scale", linear, 1), rank, 0))]
        if 2 in linear:
            steps.append(Step("add", *constants.operand(part("offset", linear, 2), rank, 0)))
    elif 102 in coding:
        table = part("lut", coding.child(102), 1)
        steps = [Step("look_up", reshape(constants[table], (1,) * rank + (-1,)), table)]
    constants.decode(name, *steps)
    return name
