"""Flatten ONNX's tests of single operators, so that the test program needs no protobuf.

    convert.py OUTPUT_FOLDER TEST_DATA_FOLDER     makes cases.json and cases.bin
    convert.py OUTPUT_FOLDER                      makes later.json and later.bin

The first lists each test's operator, attributes and arrays, and the second has their elements. The
later set is of transformers' operators, from the data in the onnx package itself.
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
LATER_OPERATORS = {
    *("Attention", "RotaryEmbedding", "RMSNormalization", "ArgMax", "TopK"),
    "ConvTranspose",
    *("Gather", "GatherElements", "GatherND"),
    *("ReduceSum", "ReduceSumSquare", "ReduceMean", "ReduceMax", "ReduceMin"),
    "Resize",
    "SoftmaxCrossEntropyLoss",
    "GroupNormalization",
}


def arrays_in(folder, prefix, names):
    paths = sorted(folder.glob(f"test_data_set_0/{prefix}_*.pb"))
    return {name: onnx.load_tensor(str(path)) for name, path in zip(names, paths, strict=True)}


def convert(folder, operators, elements):
    model = onnx.load(str(folder / "model.onnx"))
    graph = model.graph
    if len(graph.node) != 1 or graph.node[0].op_type not in operators:
        return None
    node = graph.node[0]
    arrays = {tensor.name: tensor for tensor in graph.initializer}
    arrays |= arrays_in(
        folder, "input", [one.name for one in graph.input if one.name not in arrays]
    )
    arrays |= arrays_in(folder, "output", [one.name for one in graph.output])

    def describe(name):
        if not name:
            return None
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


def write_set(output, folders, operators):
    elements = bytearray()
    cases = [case for folder in sorted(folders) if (case := convert(folder, operators, elements))]
    output.with_suffix(".bin").write_bytes(elements)
    output.with_suffix(".json").write_text(json.dumps(cases, default=bytes.decode))


def main(output, data=None):
    if data:
        folders = [*data.glob("node/*"), *data.glob("pytorch-converted/*")]
        return write_set(output / "cases", folders, OPERATORS)
    folders = (Path(onnx.__file__).parent / "backend/test/data/node").iterdir()
    # An expanded test is another's twin, in plainer operators.
    originals = [folder for folder in folders if "_expanded" not in folder.name]
    return write_set(output / "later", originals, LATER_OPERATORS)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
