"""What a verdict of sameness does not cover, where that applies to the two sides."""

from collections.abc import Iterator, Sequence

from tensorloupe.anatomy.names.patterns import EMBEDDING, layer_of
from tensorloupe.comparison.pairs.conventions import (
    architecture,
    consumer_of,
    is_known,
    names_from_graph,
)
from tensorloupe.comparison.pairs.measured import Pair
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.comparison.pairs.sides import OF_ACTIVATIONS
from tensorloupe.tensor import text


def caveats(pairing: Pairing, pairs: Sequence[Pair]) -> Iterator[str]:
    if any(side.format.startswith("ONNX") for side in (pairing.a, pairing.b)):
        yield "Only the weights of an ONNX graph are compared, not the operations that use them."
    kinds = [kind for side in (pairing.a, pairing.b) if (kind := architecture(side))]
    if len(kinds) == 1 and not is_known(kinds[0]):
        yield (
            f"How llama.cpp wants the weights of “{kinds[0]}” laid out is not known, so a step of "
            "the conversion that was left out would pass."
        )
    if any(OF_ACTIVATIONS in side.values() for side in pairing.excused):
        yield "The scales of activations, which calibration sets, are not compared."
    yield from _unplaced(pairing, pairs)
    yield from _turned_alone(pairing, pairs)


def _unplaced(pairing: Pairing, pairs: Sequence[Pair]) -> Iterator[str]:
    """One side's names say nothing of the layer."""
    found = [pair.match for pair in pairs if pair.match.how in ("value", "order")]
    placed = [names_from_graph(stock) if found else {} for stock in pairing.stocks]
    unplaced = sum(
        any(not layer_of(named.get(name, name)) for named, name in zip(placed, names, strict=True))
        for names in ((match.a, match.b) for match in found)
        if any(map(layer_of, names))
    )
    if unplaced > 1:
        count = text.counted(unplaced, "tensor")
        yield f"{count} are paired by their values alone, which would not show a swap."


def _turned_alone(pairing: Pairing, pairs: Sequence[Pair]) -> Iterator[str]:
    """Ports transpose their dense layers, and as a rule leave an embedding as it is."""
    turned = (pair.match for pair in pairs if pair.match.step("transpose"))
    names = [
        match.a
        for match in turned
        if len(match.left.shape) == 2 and match.how != "rule" and not layer_of(match.a)
        if EMBEDDING.search(match.a) and not consumer_of(pairing.stock_b, match.b).startswith("Mat")
    ]
    if names:
        yield f"Nothing tells whether B is meant to hold {text.listed(names, 3)} transposed."
