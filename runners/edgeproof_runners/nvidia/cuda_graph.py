"""CUDA graphs, through the driver itself: pycuda has none."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_ulonglong, c_void_p
from typing import Any

from edgeproof_runners.base import DeviceError

_THREAD_LOCAL = 1


def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


@contextmanager
def captured(enqueue: Callable[[], bool], handle: int) -> Iterator[Callable[[], bool] | None]:
    """What launches, on a stream, all that `enqueue` puts on it. None where that cannot be."""
    driver, stream, graph, ready = _driver(), c_void_p(handle), c_void_p(), c_void_p()
    if status := driver.cuStreamBeginCapture_v2(stream, _THREAD_LOCAL):
        raise DeviceError(f"CUDA cannot capture a graph (error {status})")
    enqueued = enqueue()
    with ExitStack() as stack:
        works = not driver.cuStreamEndCapture(stream, byref(graph))
        if works:
            stack.callback(driver.cuGraphDestroy, graph)
        works = works and enqueued
        works = works and not driver.cuGraphInstantiateWithFlags(byref(ready), graph, c_ulonglong())
        if works:
            stack.callback(driver.cuGraphExecDestroy, ready)
        yield (lambda: not driver.cuGraphLaunch(ready, stream)) if works else None
