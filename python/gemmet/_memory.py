"""The frameworks' allocators, from which a call on a GPU takes its workspace.

`allocate` takes a size and a device's index, and gives a block for that device's current stream
with its address. The block is dropped once the call has enqueued its work.
"""

from functools import cache
from types import ModuleType
from typing import Any


class CuPyMemory:
    out_of_memory = MemoryError

    def __init__(self, module: ModuleType) -> None:
        self.cuda = module.cuda

    def allocate(self, size: int, index: int) -> tuple[Any, int]:
        block = self.cuda.alloc(size)  # The call has made its device current.
        return block, block.ptr

    def serves_capture(self, index: int) -> bool:
        return False  # The pool would hand the graph's workspace to the next array.


class TorchMemory:
    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.out_of_memory = module.cuda.OutOfMemoryError
        self.device = cache(lambda index: module.device("cuda", index))

    def allocate(self, size: int, index: int) -> tuple[Any, int]:
        # Unlike a tensor, a storage is not filled in deterministic mode.
        block = self.module.UntypedStorage(size, device=self.device(index))
        return block, block.data_ptr()

    def serves_capture(self, index: int) -> bool:
        """Whether blocks now come from a graph's private pool, as they do if PyTorch began it."""
        backend = self.module.cuda.get_allocator_backend()
        if backend != "native":
            return bool(backend == "cudaMallocAsync")  # Its blocks are nodes of the graph.
        _probe, address = self.allocate(1, index)
        return any(
            0 <= address - segment["address"] < segment["total_size"]
            and tuple(segment["segment_pool_id"]) != (0, 0)
            for segment in self.module.cuda.memory_snapshot()
        )
