"""Modules for llama.cpp's nodes. `make sweep` runs the library itself."""

from tensorloupe.tensor.calls import Port
from tensorloupe.tracing.runtimes.graph import calls_of
from tensorloupe.tracing.runtimes.llama.blocks import Computed, label_of, nodes_of

# A block with a bias and a norm after its last part. Each line is a node's name, its operation, the
# lines that it takes, and its weight.
GRAPH = """\
embd GET_ROWS ids token_embd.weight
norm-0 RMS_NORM 0
attn_norm-0 MUL 1 blk.0.attn_norm.weight
wqkv-0 MUL_MAT 2 blk.0.attn_qkv.weight
node_4 ADD 3 blk.0.attn_qkv.bias
Qcur-0 ROPE 4,positions rope_freqs.weight
node_6 SOFT_MAX 5,mask
node_7 MUL_MAT 6 blk.0.attn_output.weight
ffn_inp-0 ADD 7,0
ffn_up-0 MUL_MAT 8 blk.0.ffn_up.weight
ffn_out-0 MUL_MAT 9 blk.0.ffn_down.weight
norm RMS_NORM 10
ffn_post_norm MUL 11 blk.0.post_ffw_norm.weight
l_out-0 ADD 12,8
result_output MUL_MAT 13 token_embd.weight"""


def test_nodes_are_nested_in_their_block_their_part_and_their_layer():
    computed = []
    for at, line in enumerate(GRAPH.splitlines()):
        name, op, taken, *weights = line.split()
        layer, label = label_of(name, op, weights, computed)
        computed.append(Computed(label, layer, op, taken.split(","), weights, str(at), 0.0))
    nodes = [node for node, _ in nodes_of(computed)]
    calls = calls_of(nodes, "Graph", [Port("input_ids", "ids")], [Port("logits", "14")])
    parents = {call.parent for call in calls}
    outline = [
        (call.module, *([port.tensor for port in side] for side in (call.inputs, call.outputs)))
        for at, call in enumerate(calls)
        if at in parents or not call.parent
    ]
    assert outline == [
        ("", ["ids"], ["14"]),
        ("token_embd", ["ids"], ["0"]),
        ("blk.0", ["0", "positions", "mask"], ["13"]),
        ("blk.0.attn_norm", ["0"], ["2"]),
        ("blk.0.attn", ["2", "positions", "mask"], ["7"]),
        ("blk.0.attn_qkv", ["2"], ["4"]),
        ("blk.0.ffn", ["8"], ["10"]),
        ("blk.0.post_ffw_norm", ["10"], ["12"]),
        ("output", ["13"], ["14"]),
    ]
    assert len({call.module for call in calls}) == len(calls)
