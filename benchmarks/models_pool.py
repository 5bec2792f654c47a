"""Processes that each hold an object, and call its methods when they are told to."""

import ctypes
import faulthandler
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

CUDA_ERROR_NOT_INITIALIZED = 3


def process_context() -> Any:
    """Forking saves each process its imports, but is possible only before CUDA has started."""
    status = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return multiprocessing.get_context("fork" if status == CUDA_ERROR_NOT_INITIALIZED else "spawn")


def serve(job: Any, pipe: Connection) -> None:
    faulthandler.register(signal.SIGUSR1, all_threads=False, chain=True)
    while True:
        pipe.send(getattr(job, pipe.recv())())


class Worker:
    def __init__(self, context: Any, job: Any) -> None:
        self.job = job
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(job, theirs), name=str(job))
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.pipe.close()


def call(workers: list[Worker], seconds: float, *methods: str) -> Iterator[tuple[Worker, Any]]:
    """Call the methods in turn, in all workers at once, and give each one's last result.

    A worker that dies or runs out of time is stopped, and is left out of later calls.
    """
    deadline = time.monotonic() + seconds
    busy = {worker.pipe: worker for worker in workers if not worker.pipe.closed}
    stages = dict.fromkeys(busy, 0)
    ready: list[Any] = list(busy)
    while ready:
        for pipe in ready:
            try:
                result = pipe.recv() if stages[pipe] else None
                if stages[pipe] == len(methods):
                    yield busy.pop(pipe), result
                else:
                    pipe.send(methods[stages[pipe]])
                    stages[pipe] += 1
            except (EOFError, ConnectionError):
                print(f"{busy[pipe].job}: died", flush=True)
                busy.pop(pipe).stop()
        ready = wait(list(busy), max(0, deadline - time.monotonic())) if busy else []
    for pipe, worker in busy.items():
        print(f"{worker.job}: out of time in {methods[stages[pipe] - 1]}", flush=True)
        os.kill(worker.process.pid, signal.SIGUSR1)  # It prints where it was, and ends.
        worker.process.join(1)
        worker.stop()
