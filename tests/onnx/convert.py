"""Flatten ONNX's tests of single operators, so that the test program needs no protobuf.

    convert.py TEST_DATA_FOLDER OUTPUT_FOLDER

cases.json lists each test's operator, attributes and arrays. Their elements are in cases.bin.
"""

import json
import sys
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

OPERATORS = {
    *("Conv", "Gemm", "MatMul", "Relu", "Sigmoid", "Tanh", "Elu", "Softmax", "LogSoftmax"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"),
    *("BatchNormalization", "LayerNormalization"),
}


def arrays_in(folder, prefix, names):
    paths = sorted(folder.glob(f"test_data_set_0/{prefix}_*.pb"))
    return {name: onnx.load_tensor(str(path)) for name, path in zip(names, paths, strict=True)}


def convert(folder, elements):
    model = onnx.load(str(folder / "model.onnx"))
    graph = model.graph
    if len(graph.node) != 1 or graph.node[0].op_type not in OPERATORS:
        return None
    node = graph.node[0]
    arrays = {tensor.name: tensor for tensor in graph.initializer}
    arrays |= arrays_in(
        folder, "input", [one.name for one in graph.input if one.name not in arrays]
    )
    arrays |= arrays_in(folder, "output", [one.name for one in graph.output])

    def describe(name):
        array = numpy_helper.to_array(arrays[name])
        elements.extend(bytes(-len(elements) % 16))
        offset = len(elements)
        elements.extend(array.tobytes())
        return {"dtype": array.dtype.name, "shape": array.shape, "offset": offset}

    return {
        "name": folder.name,
        "operator": node.op_type,
        "opset": model.opset_import[0].version,
        "attributes": {one.name: helper.get_attribute_value(one) for one in node.attribute},
        "inputs": [describe(name) for name in node.input],
        "outputs": [describe(name) for name in node.output],
    }


def main(data, output):
    elements = bytearray()
    folders = sorted([*data.glob("node/*"), *data.glob("pytorch-converted/*")])
    cases = [case for folder in folders if (case := convert(folder, elements))]
    (output / "cases.bin").write_bytes(elements)
    (output / "cases.json").write_text(json.dumps(cases, default=bytes.decode))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
