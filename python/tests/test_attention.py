"""Attention, against PyTorch's in float64."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gemmet


@pytest.fixture
def by_torch(torch):
    def attend(q, k, v, mask=None, **options):
        q, k, v = (torch.tensor(x) for x in (q, k, v))
        mask = None if mask is None else torch.tensor(mask)
        function = torch.nn.functional.scaled_dot_product_attention
        return function(q, k, v, mask, enable_gqa=True, **options).numpy()

    return attend


@pytest.fixture
def check(kind):
    def check(expected, *arrays, **options):
        own = {name: kind.put(x) for name, x in options.items() if isinstance(x, np.ndarray)}
        result = gemmet.attention(*map(kind.put, arrays), **options | own)
        assert_allclose(kind.get(result), expected, rtol=1e-11, atol=1e-12, strict=True)

    return check


def test_grouped_heads_masks_and_windows(check, by_torch, draw):
    qkv = draw(2, 6, 5, 8), draw(2, 2, 9, 8), draw(2, 2, 9, 3)
    check(by_torch(*qkv), *qkv, causal=False)
    check(by_torch(*qkv, scale=0.7), *qkv, scale=0.7)
    check(by_torch(*qkv, is_causal=True), *qkv, causal="top_left")
    check(by_torch(*qkv, np.tri(5, 9, 4, bool)), *qkv, causal="bottom_right")
    before = ~np.tri(5, 9, 1, bool)
    check(by_torch(*qkv, before), *qkv, window=(2, None))
    check(by_torch(*qkv, before & np.tri(5, 9, 5, bool)), *qkv, window=[2, 1])
    for mask in (draw(2, 1, 5, 9) > -1, draw(6, 1, 9)):
        check(by_torch(*qkv, mask), *qkv, mask=mask)


def test_a_boolean_mask_may_have_any_strides(kind, by_torch, draw):
    qkv = draw(1, 1, 4, 8), draw(1, 1, 6, 8), draw(1, 1, 6, 8)
    mask = draw(12, 4) > -1
    result = gemmet.attention(*map(kind.put, qkv), mask=kind.put(mask)[::2].T)
    assert_allclose(kind.get(result), by_torch(*qkv, mask[::2].T), rtol=1e-11, atol=1e-12)


def test_softcap_sinks_and_logsumexp(kind, draw):
    q, k, v, sinks = draw(2, 3, 5, 4), draw(2, 3, 7, 4), draw(2, 3, 7, 4), draw(3)
    weights = np.exp(1.5 * np.tanh(q @ k.swapaxes(2, 3) / 2 / 1.5))
    sums = weights.sum(3) + np.exp(sinks)[:, None]
    out, logsumexp = kind.put(np.zeros_like(q)), kind.put(np.zeros_like(sums))
    result = gemmet.attention(
        *map(kind.put, (q, k, v)), softcap=1.5, sinks=kind.put(sinks), logsumexp=logsumexp, out=out
    )
    assert result is out
    assert_allclose(kind.get(out), weights @ v / sums[..., None], rtol=1e-11, atol=1e-12)
    assert_allclose(kind.get(logsumexp), np.log(sums), rtol=1e-11)


def test_pages_and_lengths(check, by_torch, draw):
    q, k, v = draw(2, 4, 1, 8), draw(7, 2, 3, 8), draw(7, 2, 3, 8)
    table, lengths = np.array([[5, 0, 3], [6, 2, 0]], np.int32), np.array([8, 4])
    dense = (x[table].swapaxes(1, 2).reshape(2, 2, 9, 8) for x in (k, v))
    expected = by_torch(q, *dense, np.arange(9) < lengths[:, None, None, None])
    table[1, 2] = -1
    k[3, :, 2] = v[2, :, 1:] = np.nan
    check(expected, q, k, v, page_table=table, lengths=lengths)
    assert gemmet.attention_shape(q.shape, k.shape, v.shape, page_table=(2, 3)) == q.shape


def test_packed_sequences(kind, by_torch, draw):
    qkv = [draw(1, 2, 11, 8) for _ in range(3)]
    starts = [0, 3, 4, 9]
    expected = np.zeros_like(qkv[0])
    for begin, end in itertools.pairwise(starts):
        expected[:, :, begin:end] = by_torch(*(x[:, :, begin:end] for x in qkv), is_causal=True)
    own = kind.put(starts)
    result = gemmet.attention(*map(kind.put, qkv), causal=True, query_starts=own, key_starts=own)
    assert_allclose(kind.get(result), expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32"])
def test_a_projection_goes_in_and_out_with_no_copy(torch, by_torch, draw, name, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    dtype = getattr(torch, name)
    qkv = torch.tensor(draw(2, 150, 3, 4, 64)).to(device, dtype).permute(2, 0, 3, 1, 4)
    result = gemmet.attention(*qkv, causal=True)
    assert result.dtype == dtype
    assert result.transpose(1, 2).is_contiguous()
    expected = by_torch(*qkv.double().cpu().numpy(), is_causal=True)
    error = (32 if name == "float32" else 4) * torch.finfo(dtype).eps
    assert_allclose(result.double().cpu().numpy(), expected, atol=error)


def test_causal_true_is_refused_where_its_forms_differ():
    q, k = np.ones((1, 1, 2, 4)), np.ones((1, 1, 3, 4))
    starts = np.array([0, 1, 2])
    for keys, options in [
        (k, {}),
        (q, {"lengths": np.array([1])}),
        (q, {"page_table": np.zeros((1, 2), np.int32)}),
        (q, {"query_starts": starts, "key_starts": starts.copy()}),
    ]:
        with pytest.raises(gemmet.InvalidArgument, match=r"^causal: .*bottom_right.*top_left"):
            gemmet.attention(q, keys, keys, causal=True, **options)


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("causal", "lower"),
        ("window", 3),
        ("window", (1, 2, 3)),
        ("window", (-1, 0)),
        ("window", (0.5, 0)),
        ("scale", "1"),
        ("softcap", 0),
        ("mask", [True, False]),
        ("mask", np.ones(3, bool)),
        ("mask", np.ones(2, np.int32)),
        ("lengths", np.ones(1)),
        ("page_table", np.array([[1]])),
        ("query_starts", np.array([0, 3])),
        ("logsumexp", np.ones((1, 1, 2), np.float32)),
    ],
)
def test_a_wrong_call_names_its_argument_and_writes_nothing(argument, value):
    x, out = np.ones((1, 1, 2, 4)), np.full((1, 1, 2, 4), 7.0)
    with pytest.raises(gemmet.InvalidArgument, match=f"^{argument}: "):
        gemmet.attention(x, x, x, out=out, **{argument: value})
    assert (out == 7).all()


def test_every_array_at_once_is_refused_by_name():
    x, indices = np.ones((1, 1, 2, 4)), np.array([0, 2])
    with pytest.raises(gemmet.InvalidArgument, match=r"^key_starts: "):
        gemmet.attention(
            *(x, x, x),
            mask=x,
            sinks=x,
            lengths=indices,
            page_table=indices[None],
            query_starts=indices,
            key_starts=indices,
            logsumexp=x.copy(),
        )


def test_only_the_mask_may_be_boolean(kind):
    x = kind.put(np.ones((1, 1, 2, 4), bool))
    with pytest.raises(gemmet.InvalidArgument, match=r"^q: gemmet has no dtype (torch\.)?bool$"):
        gemmet.attention(x, x, x)
