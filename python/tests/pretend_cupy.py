"""As much of CuPy as gemmet uses, over the stand-in for AMD's runtime. It lets a machine with no
GPU take the path of a GPU's arrays and streams."""

import ctypes
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np

hip = ctypes.CDLL("libamdhip64.so.7")
TO_DEVICE, TO_HOST = 1, 2
streams = [SimpleNamespace(ptr=0)]


class Device(nullcontext):
    def __init__(self, index):
        super().__init__()
        self.id = index


class MemoryPointer:
    """A block of the pool, which counts it while it is out."""

    def __init__(self, size):
        if size > pool.most_bytes:
            raise MemoryError(f"the pool has no {size} bytes")
        self.address = ctypes.c_void_p()
        assert hip.hipMalloc(ctypes.byref(self.address), ctypes.c_size_t(size)) == 0
        pool.requests += 1
        pool.used_bytes += size
        self.size, self.ptr = size, self.address.value

    def __del__(self):
        if hasattr(self, "size"):
            pool.used_bytes -= self.size
            hip.hipFree(self.address)


pool = SimpleNamespace(requests=0, used_bytes=0, most_bytes=2**40)
cuda = SimpleNamespace(
    runtime=SimpleNamespace(is_hip=True),
    Device=Device,
    get_current_stream=lambda: streams[-1],
    alloc=MemoryPointer,
)


def free_bytes():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert hip.hipMemGetInfo(ctypes.byref(free), ctypes.byref(total)) == 0
    return free.value


class ndarray:
    def __init__(self, values):
        self.shape, self.strides, self.dtype = values.shape, values.strides, values.dtype
        self.device = Device(0)
        self.address, self.size = ctypes.c_void_p(), ctypes.c_size_t(values.nbytes)
        assert hip.hipMalloc(ctypes.byref(self.address), self.size) == 0
        assert hip.hipMemcpyAsync(self.address, values.ctypes, self.size, TO_DEVICE, None) == 0
        self.data = SimpleNamespace(ptr=self.address.value)

    def tolist(self):
        values = np.ndarray(self.shape, self.dtype, strides=self.strides)
        assert hip.hipMemcpyAsync(values.ctypes, self.address, self.size, TO_HOST, None) == 0
        return values.tolist()


def empty(shape, dtype):
    return ndarray(np.empty(shape, dtype))


@contextmanager
def new_stream():
    handle = ctypes.c_void_p()
    assert hip.hipStreamCreateWithPriority(ctypes.byref(handle), 0, 0) == 0
    streams.append(SimpleNamespace(ptr=handle.value))
    yield
    streams.pop()


@contextmanager
def capture():
    """Gives a function that destroys the graph."""
    handle, graph = ctypes.c_void_p(streams[-1].ptr), ctypes.c_void_p()
    assert hip.hipStreamBeginCapture(handle, 0) == 0
    yield lambda: hip.hipGraphDestroy(graph)
    assert hip.hipStreamEndCapture(handle, ctypes.byref(graph)) == 0, "spoiled"
