"""Small ONNX embedders with other projects' signatures."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def block_means(path, batch=1, side=112, channels_last=False, scales_itself=False):
    """Like SFace, it takes one image and gives 128 numbers: a fixed mix of 8 × 8 blocks' means.

    Returns that mix, as (3, 8, 8, 128).
    """
    mix = np.random.default_rng(0).normal(size=(192, 128)).astype(np.float32)
    mix -= mix.mean(0)
    constants = {"mix": mix, "middle": np.float32([127.5]), "scale": np.float32([1 / 127.5])}
    steps = [("Sub", ["middle"], {}), ("Mul", ["scale"], {})] * scales_itself
    steps += [("Transpose", [], {"perm": [0, 3, 1, 2]})] * channels_last
    steps += [
        ("AveragePool", [], {"kernel_shape": [14, 14], "strides": [14, 14]}),
        ("Flatten", [], {}),
        ("MatMul", ["mix"], {}),
    ]
    names = ["data", *(f"step{i}" for i in range(len(steps) - 1)), "fc1"]
    nodes = [
        helper.make_node(kind, [names[i], *more], [names[i + 1]], **settings)
        for i, (kind, more, settings) in enumerate(steps)
    ]
    shape = [batch, side, side, 3] if channels_last else [batch, 3, side, side]
    graph = helper.make_graph(
        nodes,
        "blocks",
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("fc1", TensorProto.FLOAT, [batch, 128])],
        [
            numpy_helper.from_array(value, name)
            for name, value in constants.items()
            if name == "mix" or scales_itself
        ],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6), path
    )
    return mix.reshape(3, 8, 8, 128)
