"""What is particular to PyTorch's tensors."""

import pytest

import gemmet

torch = pytest.importorskip("torch")


@pytest.fixture(params=["exchange", "to_dlpack"])
def own(request, monkeypatch):
    """Brings a tensor in by DLPack's table of C functions, or as a PyTorch that lacks it does."""
    if request.param == "exchange":
        return lambda tensor: tensor
    monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    unseen = type("Unseen", (torch.Tensor,), {})
    return lambda tensor: tensor.as_subclass(unseen)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_dtypes(own, name):
    dtype = getattr(torch, name)
    values = torch.linspace(-9, 9, 60).reshape(6, 10)
    narrow = gemmet.copy(values, own(torch.empty(11, 6, dtype=dtype)[1:].T))
    assert torch.equal(narrow.float(), values.to(dtype).float())
    product = gemmet.matmul(narrow, narrow.T, out=torch.empty(6, 6))
    assert torch.allclose(product, narrow.float() @ narrow.float().T, atol=1e-3)


def test_lazy_conjugates_and_negatives(own):
    z = own(torch.tensor([[1 + 2j, 3j], [4, 5 - 1j]]))
    assert torch.equal(gemmet.matmul(z.mH, z), z.mH @ z)
    assert torch.equal(gemmet.copy(z, torch.empty_like(z).conj()), z)
    assert torch.equal(gemmet.activate(z.conj().imag, "identity"), -z.imag)
    with pytest.raises(ValueError, match=r"^out: is a negated view"):
        gemmet.fill(0, z.conj().imag)


def test_a_gradient_is_recorded_only_while_grad_is_on(own):
    weight = torch.nn.Parameter(torch.ones(2, 2))
    gemmet.matmul(torch.ones(2, 2), own(weight)).sum().backward()
    assert weight.grad.tolist() == [[2, 2], [2, 2]]
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            product = gemmet.matmul(torch.ones(2, 2), own(weight))
        assert product.tolist() == [[2, 2], [2, 2]]
        assert not product.requires_grad


def test_a_tangent_is_refused():
    plain = torch.ones(2, 2)
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.ones(2, 2), torch.ones(2, 2))
        with pytest.raises(gemmet.InvalidArgument, match=r"^b: has a forward-mode tangent"):
            gemmet.matmul(plain, dual)
        with pytest.raises(gemmet.InvalidArgument, match=r"^out: has a forward-mode tangent"):
            gemmet.matmul(plain, plain, out=dual)
        assert dual.tolist() == [[1, 1], [1, 1]]
        assert gemmet.matmul(plain, dual.detach()).tolist() == [[2, 2], [2, 2]]


def test_autograd_notices_an_overwritten_tensor():
    saved = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * saved).sum()
    gemmet.fill(2, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_channels_last_gives_channels_last():
    x = torch.rand(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    result = gemmet.max_pool(x, 2)
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(result, torch.max_pool2d(x, 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, dtype=torch.bool),
        lambda: torch.ones(2, device="meta"),
        lambda: torch.ones(2).to_sparse(),
        lambda: torch.ones((1,) * 9),
        lambda: torch._efficientzerotensor(2),
        lambda: torch._efficientzerotensor(8)[6:],
    ],
)
def test_what_has_no_plain_memory_is_refused(own, make):
    tensor = make()
    if type(tensor) is torch.Tensor and not tensor.is_sparse:  # The others have no subclasses.
        tensor = own(tensor)
    with pytest.raises(gemmet.InvalidArgument, match=r"^x: [^\n]*$"):
        gemmet.copy(tensor, torch.ones(2))


@pytest.mark.parametrize("start", [0, 6])
def test_a_fake_tensor_cannot_fill_a_real_one(start):
    fake = torch._subclasses.FakeTensorMode().from_tensor(torch.ones(start + 2))[start:]
    with pytest.raises(AssertionError, match="convert all Tensors to FakeTensors"):
        gemmet.copy(fake, torch.ones(2))


def test_a_result_is_of_the_first_inputs_kind():
    a = torch.ones(2, 2, dtype=torch.int8)
    assert gemmet.matmul(a, a, bias=torch.ones(2).half().numpy()).dtype == torch.half


@pytest.mark.parametrize("start", [0, 500])
def test_a_tensor_whose_storage_was_freed_is_refused(start):
    tensor = torch.ones(1000)[start:]
    tensor.untyped_storage().resize_(0)
    with pytest.raises(gemmet.InvalidArgument, match=r"^x: "):
        gemmet.blas.asum(tensor)


def test_a_compiled_function_can_call_gemmet():
    def layer(x):
        return gemmet.matmul(x + 1, x, activation="relu") * 2

    x = torch.tensor([[1.0, -2], [3, 4]])
    assert torch.equal(torch.compile(layer, backend="eager")(x), layer(x))


def test_a_sparse_gradient_is_taken():
    w = torch.tensor([[1.0, -1.0], [2.0, -2.0]], requires_grad=True)
    rows = torch.nn.functional.embedding(torch.tensor([1]), gemmet.activate(w, "relu"), sparse=True)
    rows.sum().backward()
    assert w.grad.tolist() == [[0, 0], [1, 0]]
