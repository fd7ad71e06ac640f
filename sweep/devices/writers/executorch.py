"""ExecuTorch's programs: portable, with their weights apart, and delegated to XNNPACK."""

from pathlib import Path
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from sweep.devices.torch_models import made


def write(folder: Path, kind: str, form: str) -> list[Any]:
    model, example = made(folder, kind)
    if form.endswith("16"):
        model, example = model.half(), example.half() if kind == "mobile" else example
    if form.endswith("8"):
        options = xnnpack.get_symmetric_quantization_config(True, is_dynamic=kind != "mobile")
        quantizer = xnnpack.XNNPACKQuantizer().set_global(options)
        model = prepare_pt2e(torch.export.export(model, (example,)).module(), quantizer)
        model(example)
        model = convert_pt2e(model)
    if form == "int4":
        quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    if form == "portable8":
        import executorch.kernels.quantized  # noqa: F401  It registers the operators.
    is_portable = form in ("float32", "float16", "apart")
    # The others are changed as they are lowered, and ExecuTorch has no loader that undoes it.
    loaded = [each.detach().numpy().copy() for each in model.parameters()] if is_portable else []
    edge = to_edge_transform_and_lower(
        torch.export.export(model, (example,)),
        partitioner=[] if is_portable or form == "portable8" else [XnnpackPartitioner()],
    )
    program = edge.to_executorch(ExecutorchBackendConfig(external_constants=form == "apart"))
    (folder / "model.pte").write_bytes(program.buffer)
    program.write_tensor_data_to_file(str(folder))
    return loaded
