"""Packed weights: from each source, and in matmul."""

import copy
import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemmet


@pytest.fixture
def generator():
    return np.random.default_rng(2)


def plain_weights(generator, shape, groups, bits=4):
    """Codes, scales and zeros, and the small integers that they stand for."""
    codes = generator.integers(0, 2**bits, shape, dtype=np.uint8)
    scales = generator.choice([-1, 1], (*shape[:-1], groups)).astype(np.float16)
    zeros = generator.integers(1, 2**bits, scales.shape).astype(np.float16)
    each = [
        np.repeat(array, shape[-1] // groups, -1).astype(np.float32) for array in (zeros, scales)
    ]
    return codes, scales, zeros, (codes - each[0]) * each[1]


def words(values, axis, bits=4, fields=None):
    """Neighbours along an axis as the fields of int32 words, the first in the lowest bits."""
    values = np.moveaxis(values.astype(np.uint32), axis, -1)
    values = values.reshape(*values.shape[:-1], -1, 32 // bits)[..., fields or slice(None)]
    shifts = np.arange(0, 32, bits, dtype=np.uint32)
    return np.moveaxis((values << shifts).sum(-1, dtype=np.uint32).view(np.int32), -1, axis)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [(), (3,), (2, 35)])
def test_matmul_is_by_the_transpose(kind, generator, bits, rows):
    *plain, weights = plain_weights(generator, (21, 192), 3, bits)
    packed = gemmet.pack_weights(*map(kind.put, plain), bits=bits)
    assert (packed.shape, packed.bits, packed.group_size) == ((21, 192), bits, 64)
    assert_array_equal(kind.get(packed.unpack()), weights, strict=True)
    x = generator.integers(-2, 3, (*rows, 192)).astype(np.float16)
    result = gemmet.matmul(kind.put(x), packed)
    assert_array_equal(kind.get(result), (x @ weights.T).astype(np.float16), strict=True)


def test_matmul_has_its_epilogue_norm_and_gate(kind, generator, draw):
    *plain, weights = plain_weights(generator, (2, 24, 64), 2)
    up, gate = (gemmet.pack_weights(*(kind.put(array[i]) for array in plain)) for i in range(2))
    x = generator.choice([-3, 3], (5, 64)).astype(np.float16)
    bias, before = draw(24).astype(np.float32), draw(5, 24).astype(np.float32)
    out = kind.put(before)
    assert gemmet.matmul(kind.put(x), up, out=out, alpha=2, beta=3, bias=kind.put(bias)) is out
    assert_allclose(kind.get(out), 2 * x @ weights[0].T + 3 * before + bias, atol=1e-3)
    options = {"norm": gemmet.InputNorm(epsilon=0), "activation": "relu"}
    gemmet.matmul(kind.put(x), up, out=out, gate=gate, **options)
    products = np.sign(x) @ weights.swapaxes(1, 2)
    assert_array_equal(kind.get(out), products[0] * np.maximum(products[1], 0))


def test_zeros_default_to_the_middle_code(kind):
    codes, scales = np.array([[0, 8, 15]], np.uint8), np.array([[0.5]])
    packed = gemmet.pack_weights(kind.put(codes), kind.put(scales))
    assert_array_equal(kind.get(packed.unpack(out=kind.put(np.ones((1, 3))))), [[-4, 0, 3.5]])


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("reorders", [False, True])
def test_gptq(kind, generator, bits, version, reorders):
    codes, scales, zeros, weights = plain_weights(generator, (24, 256), 4, bits)
    order = generator.permutation(256) if reorders else np.arange(256)
    checkpoint = [
        words(codes[:, order].T, 0, bits),
        words(zeros.T - 2 + version, 1, bits),
        scales.T,
    ]
    if reorders:
        checkpoint.append((order // 64).astype(np.int32))
    packed = gemmet.pack_gptq(*map(kind.put, checkpoint), bits=bits, version=version)
    assert_array_equal(kind.get(packed.unpack()), weights[:, order])
    x = generator.integers(-1, 2, (2, 256)).astype(np.float16)
    result = gemmet.matmul(kind.put(x), packed, out=kind.put(np.ones((2, 24), np.float32)))
    assert_array_equal(kind.get(result), x @ weights[:, order].T)


def test_awq(kind, generator):
    codes, scales, zeros, weights = plain_weights(generator, (3, 40, 128), 2)
    qweight, qzeros = (
        words(array.swapaxes(1, 2), 2, fields=[0, 2, 4, 6, 1, 3, 5, 7]) for array in (codes, zeros)
    )
    packed = gemmet.pack_awq(kind.put(qweight), kind.put(qzeros), kind.put(scales.swapaxes(1, 2)))
    assert_array_equal(kind.get(packed.unpack()), weights)


@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q8_0"])
def test_gguf_agrees_with_the_gguf_package(kind, draw, name):
    gguf = pytest.importorskip("gguf")
    own_type = gguf.GGMLQuantizationType[name]
    given = draw(2, 37, 160).astype(np.float32)
    given[0, 3, 32:64] = 1.5  # Q4_1 gives this block a scale of 0.
    blocks = gguf.quantize(given, own_type)
    expected = gguf.dequantize(blocks, own_type)
    assert_array_equal(kind.get(gemmet.pack_gguf(kind.put(blocks), own_type).unpack()), expected)
    x = draw(4, 160).astype(np.float16)
    result = gemmet.matmul(kind.put(x), gemmet.pack_gguf(kind.put(blocks[0]), name.lower()))
    # The weights' and the result's roundings to f16.
    bound = 5 * 2.0**-11 * (np.abs(x) @ np.abs(expected[0]).T)
    assert (np.abs(kind.get(result) - x @ expected[0].T) <= bound).all()


@pytest.mark.parametrize(("bits", "symmetric"), [(4, False), (4, True), (8, False)])
def test_quantising_rounds_to_the_nearest_code(kind, draw, bits, symmetric):
    weights = draw(1024, 256).astype(np.float16)
    packed = gemmet.quantise_weights(kind.put(weights), bits=bits, symmetric=symmetric)
    step = np.abs(weights).max() / (2 ** (bits - 1) - 1)
    assert np.abs(kind.get(packed.unpack()) - weights).max() <= step * 0.501
    assert weights.size * bits / 8 < packed.nbytes <= 1.1 * weights.size * bits / 8


def test_weights_own_their_memory_and_move_between_devices(kind, generator):
    *plain, weights = plain_weights(generator, (5, 64), 1)
    packed = gemmet.pack_weights(*plain)
    for array in plain:
        array[...] = 0
    moved = copy.deepcopy(packed.copy_to(kind.put(np.ones(1))))
    assert repr(packed) == "PackedWeights(shape=(5, 64), bits=4, group_size=64, device='cpu')"
    del packed
    gc.collect()
    gemmet.release_memory()
    assert moved.device in gemmet.devices()
    assert_array_equal(kind.get(moved.unpack()), weights)


def test_a_graph_captures_a_packed_product(torch):
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    weights = torch.randint(-8, 8, (256, 512), device="cuda").bfloat16()
    weights[:, ::128] = -8
    x = torch.zeros(2, 512, device="cuda", dtype=torch.bfloat16)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        packed = gemmet.quantise_weights(weights, symmetric=True)
        gemmet.matmul(x, packed)
    dropped = packed.copy_to(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(gemmet.Unsupported):
            gemmet.quantise_weights(weights)
        del dropped
        out = gemmet.matmul(x, packed)
    x.fill_(1)
    graph.replay()
    assert torch.equal(out[1], weights.float().sum(1).bfloat16())


CODES, SCALES = np.zeros((4, 64), np.uint8), np.ones((4, 2))
ROWS, WORDS = np.ones((2, 64), np.float32), np.zeros((8, 8), np.int32)


def packed_of(rows=4):
    return gemmet.pack_weights(CODES[:rows], SCALES[:rows])


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("codes", lambda: gemmet.pack_weights(CODES + 16, SCALES)),
        ("codes", lambda: gemmet.pack_weights([[1]], SCALES)),
        ("scales", lambda: gemmet.pack_weights(CODES, np.ones((4, 3)))),
        ("zeros", lambda: gemmet.pack_weights(CODES, SCALES, SCALES.T)),
        ("bits", lambda: gemmet.pack_weights(CODES, SCALES, bits=2**32 + 4)),
        ("group_size", lambda: gemmet.quantise_weights(ROWS)),
        ("qzeros", lambda: gemmet.pack_gptq(WORDS, WORDS, np.ones((8, 8)))),
        ("scales", lambda: gemmet.pack_awq(WORDS, WORDS, np.ones((8, 8)))),
        ("type", lambda: gemmet.pack_gguf(CODES, "Q5_0")),
        ("blocks", lambda: gemmet.pack_gguf(CODES, "Q4_0")),
        ("a", lambda: gemmet.matmul(np.ones((), np.float32), packed_of())),
        ("a", lambda: gemmet.matmul(packed_of(), ROWS)),
        ("b", lambda: gemmet.matmul(ROWS.T, packed_of())),
        ("gate", lambda: gemmet.matmul(ROWS, packed_of(), gate=ROWS.T)),
        ("gate", lambda: gemmet.matmul(ROWS, ROWS.T, gate=packed_of(2))),
        ("gate", lambda: gemmet.matmul(ROWS, packed_of(), gate=packed_of(2))),
        ("out", lambda: packed_of().unpack(out=ROWS)),
        ("like", lambda: packed_of().copy_to("cuda")),
        ("weights", lambda: gemmet.PackedWeights(None, ROWS)),
    ],
)
def test_a_wrong_call_names_its_argument(argument, call):
    with pytest.raises(gemmet.InvalidArgument, match=f"^{argument}: "):
        call()


def test_pickling_is_refused_by_name():
    packed = gemmet.quantise_weights(np.ones((2, 128), np.float32))
    assert copy.copy(packed).shape == (2, 128)
    with pytest.raises(TypeError, match="PackedWeights cannot be pickled"):
        pickle.dumps(packed)
