"""What a verdict of sameness does not cover, where that applies to the two sides."""

from collections.abc import Iterator, Sequence

from tensorloupe.anatomy.graph import consumer_of
from tensorloupe.anatomy.names.operations import is_product
from tensorloupe.anatomy.names.patterns import layer_of
from tensorloupe.anatomy.names.reading import is_embedding
from tensorloupe.anatomy.names.vocabulary import Bookkeeping
from tensorloupe.comparison.pairs.conventions import converted, is_known
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import Trait


def caveats(pairing: Pairing, pairs: Sequence[Pair]) -> Iterator[str]:
    if graphs := [model.snapshot for model in pairing.models if model.is_graph]:
        what = "an ONNX graph" if all(Trait.ONNX in each.traits for each in graphs) else "a graph"
        yield f"Only the weights of {what} are compared, not the operations that use them."
    if (gguf := converted(*pairing.models)) and not is_known(gguf):
        yield (
            f"How llama.cpp wants the weights of “{gguf.settings.architecture}” laid out is not "
            "known, so a step of the conversion that was left out would pass."
        )
    if any(Bookkeeping.ACTIVATION_SCALE in side.values() for side in pairing.excused):
        yield "The scales of activations, which calibration sets, are not compared."
    left = [
        n for side in pairing.excused for n, why in side.items() if why == Bookkeeping.NOT_CONVERTED
    ]
    if left:
        count = text.counted(len(left), "tensor")
        yield f"The converter leaves out or adds {count}, such as {left[0]}."
    yield from _unplaced(pairing, pairs)
    yield from _turned_alone(pairing, pairs)


def _unplaced(pairing: Pairing, pairs: Sequence[Pair]) -> Iterator[str]:
    """One side's names say nothing of the layer."""
    found = [pair.match for pair in pairs if pair.match.how in ("value", "order")]
    placed = [stock.model.suggested_names if found else {} for stock in pairing.stocks]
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
        if is_embedding(match.a) and not is_product(consumer_of(pairing.b, match.b))
    ]
    if names:
        yield f"Nothing tells whether B is meant to hold {text.listed(names, 3)} transposed."
