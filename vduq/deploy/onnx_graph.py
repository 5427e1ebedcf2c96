"""From a traced program to an ONNX model that ONNX Runtime can load."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# ONNX Runtime has these in single precision only.
_SINGLE_PRECISION = ("Cos", "Elu", "Erf", "Softplus")


def as_onnx(program: torch.export.ExportedProgram, input_names: list[str], output_names: list[str]) -> Any:
    """Return the ``ModelProto``, with these names on its inputs and outputs."""
    exported: Any = torch.onnx.export(program, dynamo=True, verbose=False)
    graph = exported.model.graph
    # The exporter names a value after its operation, such as "mean", which one of ours may also be called.
    for value in (*graph.initializers.values(), *(value for node in graph.all_nodes() for value in node.outputs)):
        value.name = f"inner/{value.name}"
    for value, name in zip((*graph.inputs, *graph.outputs), (*input_names, *output_names), strict=True):
        value.name = name
    model = exported.model_proto
    _step_down(model.graph)
    return model


def _step_down(graph: Any) -> None:
    """Do the operations that lack a double-precision kernel in single precision."""
    from onnx import TensorProto, helper

    values = (*graph.value_info, *graph.output)
    doubles = {each.name for each in values if each.type.tensor_type.elem_type == TensorProto.DOUBLE}
    for position, node in reversed(list(enumerate(graph.node))):
        if node.op_type in _SINGLE_PRECISION and node.output[0] in doubles:
            source, result = node.input[0], node.output[0]
            node.input[0], node.output[0] = f"{result}/before", f"{result}/after"
            graph.node.insert(position + 1, helper.make_node("Cast", node.output, [result], to=TensorProto.DOUBLE))
            graph.node.insert(position, helper.make_node("Cast", [source], node.input, to=TensorProto.FLOAT))


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """Hide torch's notes about its own internals. Failures are still raised."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    finally:
        logger.setLevel(level)
