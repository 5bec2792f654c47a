import numpy as np
import pytest


class NumPy:
    def put(self, values):
        return np.array(values)

    def get(self, array):
        assert isinstance(array, np.ndarray)
        return array


class Torch:
    def __init__(self, device):
        self.torch = pytest.importorskip("torch")
        self.device = device
        if device == "cuda" and not self.torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")

    def put(self, values):
        return self.torch.tensor(np.array(values), device=self.device)

    def get(self, array):
        assert array.device.type == self.device
        return array.cpu().numpy()


class CuPy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        if not self.cupy.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")

    def put(self, values):
        return self.cupy.array(values)

    def get(self, array):
        return array.get()


KINDS = {
    "numpy": NumPy,
    "torch": lambda: Torch("cpu"),
    "torch_cuda": lambda: Torch("cuda"),
    "cupy": CuPy,
}


@pytest.fixture(params=KINDS)
def kind(request):
    """A kind of array: `put` makes one from NumPy's, and `get` checks its kind and goes back."""
    return KINDS[request.param]()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def draw():
    generator = np.random.default_rng(1)
    return lambda *shape: generator.standard_normal(shape)
