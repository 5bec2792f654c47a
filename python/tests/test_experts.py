"""grouped_matmul and route."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemmet


def check(kind, result, expected):
    assert_allclose(kind.get(result), expected, rtol=1e-11, atol=1e-12, strict=True)


def plain_layer(x, router, gate, up, down):
    out = x.copy()
    for token, logits in enumerate(x @ router):
        chosen = np.argsort(-logits)[:2]
        shares = np.exp(logits[chosen]) / np.exp(logits[chosen]).sum()
        for expert, share in zip(chosen, shares, strict=True):
            gates = x[token] @ gate[expert]
            hidden = gates / (1 + np.exp(-gates)) * (x[token] @ up[expert])
            out[token] += share * hidden @ down[expert]
    return out


def layer(x, router, gate, up, down):
    logits, choices = gemmet.top_k(gemmet.matmul(x, router), 2)
    ends, tokens, shares = gemmet.route(choices, router.shape[1], weights=gemmet.softmax(logits))
    hidden = gemmet.grouped_matmul(x, up, ends, gate=gate, activation="silu", take=tokens)
    return gemmet.grouped_matmul(
        hidden, down, ends, put=tokens, row_weights=shares, residual=x, out_rows=len(x)
    )


def layer_weights(draw):
    return [draw(16, 5), draw(5, 16, 8), draw(5, 16, 8), draw(5, 8, 16)]


def test_each_group_has_its_matrix_and_its_bias(kind, draw):
    x, w, bias = draw(7, 4), draw(3, 5, 4), draw(3, 5)
    w[1] = np.nan
    expected = np.tanh(np.concatenate([x[:2] @ w[0].T + bias[0], x[2:6] @ w[2].T + bias[2]]))
    expected = np.concatenate([expected, np.zeros((1, 5))])
    arguments = kind.put(x), kind.put(w).swapaxes(1, 2), kind.put([2, 2, 6])
    options = {"bias": kind.put(bias), "activation": "tanh"}
    check(kind, gemmet.grouped_matmul(*arguments, **options), expected)
    out = kind.put(np.ones((7, 5)))
    assert gemmet.grouped_matmul(*arguments, **options, residual=out, out=out) is out
    check(kind, out, expected + 1)
    assert gemmet.grouped_matmul_shape((7, 4), (3, 4, 5)) == (7, 5)


def test_a_whole_layer_matches_a_plain_loop(kind, draw):
    arrays = [draw(9, 16), *layer_weights(draw)]
    check(kind, layer(*map(kind.put, arrays)), plain_layer(*arrays))


def test_packed_stacks_are_multiplied_by_their_transposes(kind):
    generator = np.random.default_rng(1)
    codes = generator.integers(0, 16, (2, 3, 20, 64), dtype=np.uint8)
    x = generator.integers(-1, 2, (4, 64)).astype(np.float16)
    scales = kind.put(np.ones((3, 20, 2), np.float16))
    w, gate = (gemmet.pack_weights(kind.put(stack), scales) for stack in codes)
    take, groups = [3, 0, 0, 2, 1], [0, 2, 2, 2, 2]
    values, gates = np.einsum("rk,srnk->srn", x[take], codes[:, groups] - 8.0)
    arguments = kind.put(x), w, kind.put([1, 1, 5])
    result = gemmet.grouped_matmul(*arguments, take=kind.put(take))
    assert_array_equal(kind.get(result), values.astype(np.float16), strict=True)
    result = gemmet.grouped_matmul(*arguments, take=kind.put(take), gate=gate, activation="relu")
    assert_array_equal(kind.get(result), (np.maximum(gates, 0) * values).astype(np.float16))


def test_route_sorts_by_group_and_drops_negative_choices(kind):
    choices = kind.put([[2, 0], [-1, 2], [0, 3]])
    routing = gemmet.route(choices, 4, weights=kind.put([[1.0, 2], [3, 4], [5, 6]]))
    assert_array_equal(kind.get(routing.ends), np.int32([2, 2, 4, 5]), strict=True)
    assert_array_equal(kind.get(routing.tokens), np.int32([0, 2, 0, 1, 2, -1]), strict=True)
    check(kind, routing.row_weights, np.array([2.0, 5, 1, 4, 6, 0]))
    assert gemmet.route(choices, 4).row_weights is None
    out = gemmet.Routing(kind.put([9] * 4), kind.put([9] * 6))
    assert gemmet.route(choices, 4, out=out).ends is out.ends
    assert_array_equal(kind.get(out.ends), [2, 2, 4, 5])


def test_a_cuda_graph_replays_with_new_routing(torch, draw):
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    weights = layer_weights(draw)
    x, *own = (torch.tensor(array, device="cuda") for array in [draw(9, 16), *weights])
    layer(x, *own)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = layer(x, *own)
    for _ in range(3):
        tokens = draw(9, 16)
        x.copy_(torch.tensor(tokens))
        graph.replay()
        assert_allclose(out.cpu().numpy(), plain_layer(tokens, *weights), rtol=1e-11, atol=1e-12)


X, W, ENDS, ROWS = np.ones((2, 32), "f"), np.ones((1, 32, 3), "f"), np.array([2]), np.arange(2)
CHOICES = np.zeros((2, 1), int)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("x", lambda: gemmet.grouped_matmul(X[0], W, ENDS)),
        ("w", lambda: gemmet.grouped_matmul(X, W[0], ENDS)),
        ("w", lambda: gemmet.grouped_matmul(X, None, ENDS)),
        ("w", lambda: gemmet.grouped_matmul(X, gemmet.quantise_weights(X, group_size=32), ENDS)),
        ("ends", lambda: gemmet.grouped_matmul(X, W, [2])),
        ("ends", lambda: gemmet.grouped_matmul(X, W, ENDS + 1)),
        ("take", lambda: gemmet.grouped_matmul(X, W, ENDS, take=np.array(1))),
        ("take", lambda: gemmet.grouped_matmul(X, W, ENDS, take=ROWS + 1)),
        ("put", lambda: gemmet.grouped_matmul(X, W, ENDS, put=ROWS, out_rows=1)),
        ("out_rows", lambda: gemmet.grouped_matmul(X, W, ENDS, put=ROWS)),
        ("out_rows", lambda: gemmet.grouped_matmul(X, W, ENDS, out_rows=2)),
        ("out_rows", lambda: gemmet.grouped_matmul(X, W, ENDS, put=ROWS, out_rows=-1)),
        ("out_rows", lambda: gemmet.grouped_matmul(X, W, ENDS, put=ROWS, out_rows=3, out=X)),
        ("w", lambda: gemmet.grouped_matmul_shape((2, 3), (1, 4, 5))),
        ("groups", lambda: gemmet.route(CHOICES, -1)),
        ("choices", lambda: gemmet.route(CHOICES + 4, 4)),
        ("weights", lambda: gemmet.route(CHOICES, 4, weights=X)),
        ("out", lambda: gemmet.route(CHOICES, 4, out=ROWS)),
        ("ends", lambda: gemmet.route(CHOICES, 4, out=gemmet.Routing(ROWS.copy(), ROWS.copy()))),
    ],
)
def test_a_wrong_call_names_its_argument(argument, call):
    with pytest.raises(gemmet.InvalidArgument, match=f"^{argument}: "):
        call()
