"""Gradients of PyTorch's tensors, with no tracer."""

import weakref

import numpy as np
import pytest

import gemmet

torch = pytest.importorskip("torch")

from gradient_cases import CASES, DEVICES, as_tuple, gradients_of, needs_gpu  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

F = torch.nn.functional
# Of the largest magnitude. Several cases round an intermediate result, as PyTorch's would.
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 6e-3, "bfloat16": 5e-2}


def leaf(*shape, **options):
    return torch.randn(shape, requires_grad=True, **options)


def widened(inputs):
    """Row-major, as PyTorch 2.11's group_norm crashes on channels-last with no gradient for x."""
    return [
        each.detach().cpu().double().contiguous().requires_grad_(each.requires_grad)
        if each.is_floating_point()
        else each.cpu()
        for each in inputs
    ]


def check_against_peer(case, inputs, tolerance):
    wide = widened(inputs)
    results, expected = as_tuple(case.own(*inputs)), as_tuple(case.peer(*wide))
    gradients = gradients_of(results, inputs)
    pairs = zip(results + gradients, expected + gradients_of(expected, wide), strict=True)
    for own, theirs in pairs:
        assert own.requires_grad == theirs.requires_grad
        bound = tolerance * max(theirs.abs().max().item(), 1)
        assert_close(own.cpu(), theirs, rtol=0, atol=bound, check_dtype=False)
    return gradients


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_pytorchs(name, device, dtype):
    case = CASES[name]
    for channels_last in (False, True):
        inputs = case.draw(device, getattr(torch, dtype), channels_last)
        gradients = check_against_peer(case, inputs, TOLERANCES[dtype])
        assert all(each.dtype is getattr(torch, dtype) for each in gradients)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_each_gradient_alone(name, device):
    """The others are not computed, and less is saved."""
    case = CASES[name]
    inputs = case.draw(device)
    for chosen in [each for each in inputs if each.requires_grad]:
        own = [each if each is chosen else each.detach() for each in inputs]
        assert_close(gradients_of(case.own(*own), own), gradients_of(case.peer(*own), own))


WIDE = (4, 64, 28, 28)
# Sizes at which the fast kernels are chosen.
LARGE = {
    "matmul_residual": ((4, 128, 256), (256, 512), (512,), (4, 128, 512)),
    "matmul_gelu": ((512, 64), (256, 64), (256,), (512, 256)),
    "conv": (WIDE, (128, 64, 3, 3), (128,)),
    "attention": ((2, 8, 256, 64), (2, 2, 256, 64), (2, 2, 256, 64)),
    "max_pool": (WIDE,),
    "avg_pool": (WIDE,),
    "resize": (WIDE,),
    "activate_relu": (WIDE,),
    "multiply": ((8, 256, 512), (512,)),
    "group_norm": (WIDE, (64,), (64,)),
    "batch_norm_block": (WIDE, WIDE),
    "rms_norm_sum": ((512, 768), (512, 768), (768,)),
    "layer_norm_stream": ((512, 768), (512, 768), (768,)),
}


@needs_gpu
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", LARGE)
def test_the_fast_kernels_read_nothing_that_was_not_saved(name, channels_last):
    case = CASES[name]._replace(inputs=LARGE[name])
    inputs = case.draw("cuda", torch.float16, channels_last)
    check_against_peer(case, inputs, TOLERANCES["float16"])
    for chosen in inputs[:2]:
        own = [each if each is chosen else each.detach() for each in inputs]
        check_against_peer(case, own, TOLERANCES["float16"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_gradcheck(name, device):
    case = CASES[name]

    def differentiable(*inputs):  # Running statistics have no gradient.
        return case.own(*inputs)[0] if name == "batch_norm_training" else case.own(*inputs)

    assert torch.autograd.gradcheck(differentiable, case.draw(device), fast_mode=True)


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_has_its_inputs_memory_format(name):
    inputs = CASES[name].draw(channels_last=True)
    leaves = [each for each in inputs if each.requires_grad]
    for gradient, tensor in zip(
        gradients_of(CASES[name].own(*inputs), inputs), leaves, strict=True
    ):
        steps = zip(tensor.shape, gradient.stride(), tensor.stride(), strict=True)
        assert all(own == theirs for size, own, theirs in steps if size > 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name", ["layer_norm", "group_norm", "batch_norm", "batch_norm_training", "rope"]
)
def test_parameters_of_float32_beside_16_bits(name, device):
    first, *rest = CASES[name].draw(device, torch.float32, channels_last=True)
    inputs = [first.detach().half().requires_grad_(), *rest]
    gradients = check_against_peer(CASES[name], inputs, TOLERANCES["float16"])
    assert [each.dtype for each in gradients] == [torch.float16, torch.float32, torch.float32]


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_of_a_sum_is_one_number_expanded(name):
    case, inputs = CASES[name], CASES[name].draw()
    leaves = [each for each in inputs if each.requires_grad]
    own, theirs = (as_tuple(call(*inputs))[0].sum() for call in (case.own, case.peer))
    assert_close(torch.autograd.grad(own, leaves), torch.autograd.grad(theirs, leaves))


def test_sequences_end_to_end_whose_saved_indices_were_copied():
    q, starts = leaf(1, 2, 5, 4, dtype=torch.float64), torch.tensor([0, 2, 5])
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        own = gemmet.attention(q, q, q, causal=True, query_starts=starts, key_starts=starts)
    parts = [F.scaled_dot_product_attention(p, p, p, is_causal=True) for p in q.split([2, 3], 2)]
    assert_close(gradients_of(own, [q]), gradients_of(torch.cat(parts, 2), [q]))


def test_an_empty_batch_gives_parameters_a_gradient_of_zero():
    x, w, bias = leaf(0, 2, 4), leaf(3, 2, 1), leaf(3)
    gemmet.max_pool(gemmet.conv(x, w, bias=bias, activation="gelu"), 2).sum().backward()
    assert x.grad.shape == x.shape
    assert not w.grad.any()
    assert not bias.grad.any()


def saved_by(call):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        call()
    return sorted((tuple(each.shape), str(each.dtype).removeprefix("torch.")) for each in saved)


def test_only_what_backward_reads_is_saved():
    x, a, w, f = leaf(1, 2, 4, 4), leaf(3, 4), torch.randn(4, 5), "float32"
    assert saved_by(lambda: gemmet.max_pool(x, 2)) == [((1, 2, 2, 2), "uint8")]
    assert saved_by(lambda: gemmet.avg_pool(x, 2)) == []
    assert saved_by(lambda: gemmet.add(x, x)) == []
    assert saved_by(lambda: gemmet.matmul(a, w, residual=leaf(3, 5))) == [((4, 5), f)]
    assert saved_by(lambda: gemmet.matmul(a, w, activation="gelu")) == [((3, 5), f), ((4, 5), f)]
    assert saved_by(lambda: gemmet.conv(x, torch.ones(1, 2, 1, 1))) == [((1, 2, 1, 1), f)]
    total = torch.empty(3, 4)
    assert saved_by(lambda: gemmet.rms_norm(a, residual=a, sum=total)) == [((3, 4), f)]


def test_an_unsaved_input_is_freed_and_so_is_a_graph_that_never_ran():
    x = leaf(1, 2, 4, 4) * 2
    pooled = gemmet.max_pool(x, 2)
    result = gemmet.softmax(pooled)
    watched = [weakref.ref(each) for each in (x, pooled, result)]
    del x, pooled
    assert [each() is None for each in watched] == [True, True, False]
    del result
    assert watched[2]() is None


def test_a_saved_tensor_that_was_overwritten_is_noticed():
    a, b = leaf(2, 2), torch.ones(2, 2)
    loss = gemmet.matmul(a, b).sum()
    gemmet.fill(2, b)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_option_that_changes_later_does_not_reach_the_gradient():
    x, stride, padding = leaf(1, 1, 4), [2], [[1, 0]]
    result = gemmet.avg_pool(x, 2, stride=stride, padding=padding)
    stride[0], padding[0][:] = 3, [0, 1]
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [[[0.5, 0.5, 0.5, 0]]]


def test_a_graph_runs_twice_and_under_a_checkpoint():
    case = CASES["matmul_gelu"]
    inputs = case.draw()
    loss = case.own(*inputs).sum()
    first = torch.autograd.grad(loss, inputs, retain_graph=True)
    assert_close(torch.autograd.grad(loss, inputs), first, rtol=0, atol=0)
    again = checkpoint(case.own, *inputs, use_reentrant=False).sum()
    assert_close(torch.autograd.grad(again, inputs), first, rtol=0, atol=0)


def test_outputs_beside_a_gradient():
    x, indices = leaf(1, 2, 4, 4), torch.empty(1, 2, 2, 2, dtype=torch.int32)
    assert gemmet.max_pool(x, 2, indices=indices).requires_grad
    assert torch.equal(indices.long(), torch.nn.functional.max_pool2d(x, 2, return_indices=True)[1])
    assert torch.equal(gemmet.argmax(x, -1), x.argmax(-1))
    # Only the sum is used, and it is a view of a larger tensor.
    whole = torch.zeros(2, 2, 4, 4)
    gemmet.rms_norm(x, residual=x, sum=whole[1:])
    assert torch.equal(torch.autograd.grad(whole.sum(), x)[0], torch.full_like(x, 2))


def test_a_backward_pass_starts_from_logits_that_hold_their_gradient():
    x, w, targets = torch.randn(3, 4), leaf(4, 5), torch.tensor([4, 0, 1])
    logits = gemmet.matmul(x, w)
    scores = logits.detach()
    gemmet.cross_entropy(scores, targets, dlogits=scores)
    logits.backward(scores)
    assert_close(w.grad, torch.autograd.grad(F.cross_entropy(x @ w, targets), w)[0])


def test_what_a_softmax_masks_does_not_reach_its_scale():
    x, scale = torch.tensor([[1.0, 3, torch.nan]]), leaf()
    own = gemmet.log_softmax(x, scale=scale, lengths=torch.tensor([2]))[:, :2]
    theirs = (scale * x[:, :2]).log_softmax(-1)
    assert_close(gradients_of(own, [scale]), gradients_of(theirs, [scale]))


def test_dropped_choices_get_no_gradient():
    weights = leaf(2, 2)
    routing = gemmet.route(torch.tensor([[1, -1], [0, 1]]), 2, weights=weights)
    routing.row_weights.backward(torch.tensor([1.0, 2, 3, 4]))
    assert weights.grad.tolist() == [[2, 0], [1, 3]]


@pytest.mark.parametrize("device", DEVICES)
def test_a_packed_product_has_a_gradient_for_its_rows(device):
    dtype = torch.float32 if device == "cpu" else torch.float16
    w, gate = (
        gemmet.quantise_weights(torch.randn(8, 64, device=device), group_size=32) for _ in "wg"
    )
    x = leaf(3, 64, device=device, dtype=dtype)
    dense = [each.unpack().T.to(dtype) for each in (w, gate)]
    own = gemmet.matmul(x, w, gate=gate, activation="tanh", alpha=0.125)
    theirs = (x @ dense[1] / 8).tanh() * (x @ dense[0] / 8)
    assert_close(gradients_of(own, [x]), gradients_of(theirs, [x]), rtol=1e-2, atol=1e-2)


ONES = torch.ones(2, 2)
LOST = [
    ("out: matmul cannot record", lambda x: gemmet.matmul(x, ONES, out=torch.empty(2, 2))),
    ("out: add cannot record", lambda x: gemmet.add(ONES, 1, out=x)),
    ("values: top_k cannot", lambda x: gemmet.top_k(x, 2, out=(ONES.clone(), ONES.long()))),
    ("mean: layer_norm cannot record", lambda x: gemmet.layer_norm(x, mean=torch.empty(2))),
    ("dlogits: ", lambda x: gemmet.cross_entropy(x, ONES[0].long(), dlogits=torch.empty(2, 2))),
    ("weight: requires grad", lambda x: gemmet.cross_entropy(ONES, ONES[0].long(), weight=x[0])),
    ("alpha: requires grad", lambda x: gemmet.matmul(ONES, ONES, gate=x, alpha=x[0, 0])),
    ("mean: requires grad", lambda x: gemmet.batch_norm(ONES, x[0], ONES[0])),
    ("mean: requires grad", lambda x: gemmet.batch_norm(ONES, x[0], None, training=True)),
    ("x: requires grad, and copy has no", lambda x: gemmet.copy(x, torch.empty(2, 2))),
    ("x: requires grad", lambda x: gemmet.blas.asum(x)),
    ("weights: requires grad", lambda x: gemmet.quantise_weights(x)),
    ("a: matmul has no gradients for torch.complex", lambda x: gemmet.matmul(x * 1j, x * 1j)),
    ("a: must be a tensor", lambda x: gemmet.matmul(np.ones((2, 2), "f"), x)),
    ("b: shape", lambda x: gemmet.matmul(x, torch.ones(3, 3), activation="gelu")),
    ("window: ", lambda x: gemmet.max_pool(x[None], "wide")),
    ("groups: ", lambda x: gemmet.group_norm(x, -1)),
]


@pytest.mark.parametrize(("message", "call"), LOST)
def test_what_would_lose_a_gradient_and_wrong_calls_are_refused_by_name(message, call):
    with pytest.raises(gemmet.Error, match=f"^{message}"):
        call(leaf(2, 2))


def test_a_second_derivative_is_refused():
    x = leaf(3)
    with pytest.raises(gemmet.Unsupported, match="exp has no second derivative"):
        torch.autograd.grad(gemmet.exp(x).sum(), x, create_graph=True)
    (dx,) = torch.ops.gemmet.exp_backward(torch.ones(3), x, None, [0])
    with pytest.raises(gemmet.Unsupported, match="exp has no second derivative"):
        dx.sum().backward()


AUTOCAST = [
    *("matmul", "matmul_relu", "conv", "conv_transpose"),
    *("softmax", "log_softmax", "cross_entropy", "layer_norm", "rms_norm", "group_norm"),
    *("max_pool", "avg_pool", "global_avg_pool", "resize", "resize_linear"),
    *("exp", "log", "sqrt", "rsqrt", "sum", "mean", "amax", "activate", "multiply"),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", AUTOCAST)
def test_autocast_gives_pytorchs_dtypes(name, device):
    """The first input is of either dtype, and the others are float32 parameters."""
    case = CASES[name]
    for dtype in (torch.float32, torch.bfloat16):
        first, *rest = case.draw(device, torch.float32)
        inputs = [first.detach().to(dtype).requires_grad_(), *rest]
        if name == "rms_norm":
            inputs[1] = inputs[1].detach().to(dtype)
        with torch.autocast(device, torch.bfloat16):
            own, theirs = case.own(*inputs), case.peer(*inputs)
            with torch.no_grad():
                assert_close(case.own(*inputs), own)
        assert_close(own, theirs, rtol=0.05, atol=0.1)
        assert_close(gradients_of(own, inputs), gradients_of(theirs, inputs), rtol=0.05, atol=0.15)


def test_autocast_leaves_float64_and_a_call_with_out_alone():
    q = torch.randn(1, 2, 3, 8)
    with torch.autocast("cpu"):
        assert gemmet.attention(q, q, q, sinks=torch.ones(2)).dtype is torch.bfloat16
        assert gemmet.matmul(ONES.double(), ONES.double()).dtype is torch.float64
        assert gemmet.matmul(ONES / 3, ONES, out=torch.empty(2, 2))[0, 0] == ONES[0, 0] / 3 * 2
        assert gemmet.blas.asum(ONES) == 4
        assert gemmet.add(ONES.bfloat16(), ONES).dtype is torch.float32
        assert gemmet.multiply(torch.tensor(2.0), ONES.bfloat16()).dtype is torch.bfloat16


@needs_gpu
@pytest.mark.parametrize("name", CASES)
def test_a_backward_pass_is_captured(name):
    case, graph, side = CASES[name], torch.cuda.CUDAGraph(), torch.cuda.Stream()
    inputs = case.draw("cuda", torch.float32)
    leaves = [each for each in inputs if each.requires_grad]

    def step():
        return torch.autograd.grad(as_tuple(case.own(*inputs))[0].square().sum(), leaves)

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph):
        gradients = step()
    with torch.no_grad():
        leaves[0].mul_(0.5)
    graph.replay()
    assert_close(gradients, step())
