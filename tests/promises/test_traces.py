"""A trace in format 1 stays readable.

It was recorded from the model below, with one forward and one backward pass of its sum:

    Sequential(Embedding(3, 2), Linear(2, 3, bias=False)), with EMBEDDING and HEAD, on IDS
"""

import numpy as np

from tensorloupe.formats.local import open_path
from tests.promises.pinning import STORED

EMBEDDING = np.array([[1, 2], [3, 4], [5, 6]])
HEAD = np.array([[1, 0], [0, -1], [2, 2]])
IDS = [2, 0]


def test_a_trace_of_format_1_has_its_calls_and_values():
    snapshot = open_path(STORED / "trace-1.trace")
    trace = snapshot.trace

    def values(name):
        return snapshot.entry(name).array.values().tolist()

    def ports(each):
        return {port.slot: values(port.tensor) for port in each}

    assert not snapshot.damage + snapshot.findings
    assert [
        (p.number, p.phase, [(c.module, c.kind, c.parent) for c in p.calls]) for p in trace.passes
    ] == [
        (
            0,
            "forward",
            [
                ("", "Sequential", None),
                ("0", "Embedding", 0),
                ("1", "Linear", 0),
                ("loss", "", None),
            ],
        ),
        (0, "backward", [("", "Sequential", None), ("1", "Linear", 0), ("0", "Embedding", 0)]),
    ]
    (root, _, head, loss), (_, back, _) = (each.calls for each in trace.passes)
    logits = EMBEDDING[IDS] @ HEAD.T
    assert ports(root.inputs) == {"input": IDS}
    assert ports(head.inputs) == {"input": EMBEDDING[IDS].tolist()}
    assert ports(head.outputs) == {"0": logits.tolist()}
    assert ports(loss.outputs) == {"0": logits.sum()}
    assert ports(back.outputs) == {"input": [HEAD.sum(0).tolist()] * 2}
    assert (head.precision, head.ended) == (2**-7, True)

    gradient = np.ones((3, 2)) @ EMBEDDING[IDS]
    for (sketch,), matrix in ((trace.weights["1"], HEAD), (back.gradients, gradient)):
        assert (sketch.name, sketch.shape, sketch.error) == ("weight", (3, 2), 0)
        assert sketch.norm == np.linalg.norm(matrix)
        assert values(sketch.row_sums) == matrix.sum(1).tolist()
        assert values(sketch.column_sums) == matrix.sum(0).tolist()
    assert trace.tokens == {0: "a", 1: " b", 2: "ç"}
    assert (trace.model, trace.runtime) == ("tiny", "torch 2.13.0+cpu")
    assert trace.cut_short == "the run raised ValueError: stop"
