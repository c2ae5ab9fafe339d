"""Opens an ONNX model for editing with onnx-ir. That library is slow to import, so import this module late."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from goldrun.models.onnx.walking import all_graphs, all_nodes


def _dense(sparse: onnx.SparseTensorProto, folder: Path) -> onnx.TensorProto:
    values, indices = (numpy_helper.to_array(part, str(folder)) for part in (sparse.values, sparse.indices))
    dense = np.zeros(sparse.dims, values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = values
    return numpy_helper.from_array(dense, sparse.values.name)


def load_dense(path: Path) -> onnx.ModelProto:
    """Loads a model without its weight files. Sparse tensors become dense, since onnx-ir would lose them."""
    model = onnx.load(path, load_external_data=False)
    for graph in all_graphs(model.graph):
        graph.initializer.extend(_dense(sparse, path.parent) for sparse in graph.sparse_initializer)
        del graph.sparse_initializer[:]
    for attribute in (each for node in all_nodes(model.graph) for each in node.attribute):
        if attribute.name == "sparse_value":
            attribute.CopyFrom(helper.make_attribute("value", _dense(attribute.sparse_tensor, path.parent)))
    return model


def name_nodes(graph: ir.Graph, *, by_result: bool = False) -> None:
    """Gives each node a name of its own, which is the one in the reports wherever that is unique.

    Once nodes have been folded their numbers differ from the reports', and only a name `by_result` can be traced.
    """
    taken: set[str] = set()
    for index, node in enumerate(graph):
        node.name = node.name or (by_result and node.outputs[0].name) or f"{node.op_type}_{index}"
        while node.name in taken:
            node.name += f"_{index}"
        taken.add(node.name)
