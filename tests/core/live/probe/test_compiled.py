"""torch.compile makes the same graphs of a watched model, and makes them once."""

import math

import pytest
import torch

from tests.core.live.probe.training import Training, only_alert, rows_by_name


class Compiler:
    def __init__(self):
        torch.compiler.reset()
        self.graphs = []

    def __call__(self, graph, _):
        self.graphs.append([str(node.target) for node in graph.graph.nodes if "call" in node.op])
        return graph.forward


def compile_model(training, way, backend):
    if way == "wrapper":
        training.call = torch.compile(training.model, backend=backend, fullgraph=True)
    elif way == "in place":
        training.model.compile(backend=backend, fullgraph=True)
    else:
        for block in training.model.blocks:
            block.compile(backend=backend, fullgraph=True)


@pytest.mark.parametrize("way", ["wrapper", "in place", "blocks"])
def test_the_graphs_and_weights_are_those_of_an_unwatched_run(device, watch, way):
    results = []
    for when in "never", "before", "after":
        training, compiler = Training(device), Compiler()
        if when == "before":
            inspector = watch(training.model, training.optimizer, time_budget=1.0)
        compile_model(training, way, compiler)
        if when == "after":
            inspector = watch(training.call, training.optimizer, time_budget=1.0)
        training.steps(4)
        weights = [tensor.tolist() for tensor in training.model.state_dict().values()]
        results.append((compiler.graphs, weights))
        if when != "never":
            assert list(rows_by_name(inspector)["gradients/blocks.1.up.weight"]) == [0, 1, 2, 3]
    assert len(results[0][0]) == 1
    assert results[1:] == [results[0]] * 2


@pytest.mark.parametrize("is_wrapper_watched", [False, True])
def test_a_fault_inside_compiled_code_still_has_its_step(device, watch, is_wrapper_watched):
    training = Training(device)
    compile_model(training, "wrapper", Compiler())
    inspector = watch(training.call if is_wrapper_watched else training.model, training.optimizer)
    training.steps(3)
    training.step_with("blocks.1.gate", math.nan)
    training.steps(2)
    assert only_alert(inspector).step == 3
