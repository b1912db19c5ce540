"""Keeps a run's start short. All of it is only for a process that Syncline has to itself."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from threading import RLock
from types import ModuleType
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Prefect imports these as it loads, and a run has no use for them.
_EXTRAS = ("coolname", "graphviz", "jsonschema", "prefect.blocks.notifications", "prefect.blocks.webhook")


class _Postponed(ModuleType):
    """Stands in for a module until something in it is asked for."""

    _loading = RLock()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__path__", "__version__"):  # `inspect` asks all modules
            raise AttributeError(name)
        with self._loading:
            if sys.modules.get(self.__name__) is self:
                del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


class _NoPandas:
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def is_deployed_run() -> bool:
    """Whether a runner or a worker has started this process for one run."""
    return "PREFECT__FLOW_RUN_ID" in os.environ


@contextmanager
def importing() -> Iterator[None]:
    """Imports make a great many objects and no garbage; collecting meanwhile is a sixth of their time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # they are now old, so the next collections pass them by
        if collecting:
            gc.enable()


@contextmanager
def switching_promptly() -> Iterator[None]:
    """Planning runs beside Prefect's import, and needs the interpreter back after each of its calls into Arrow."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.00005)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def imports_done() -> None:
    gc.freeze()
    gc.enable()


def import_arrow_alone() -> None:
    """Arrow imports pandas with its first Python value: a third of a second.

    Syncline's own code hands Arrow no pandas object. Before a hook or a plug-in can, `introduce_pandas` undoes this.
    """
    # Else NumPy's linear algebra threads, which Syncline never uses, spin for a while after they start.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    _keep_freed_memory()
    import pyarrow

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(finder)


def _keep_freed_memory() -> None:
    """glibc hands each large array back to the system, and the next one then waits for fresh pages."""
    import ctypes

    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in ((_M_MMAP_THRESHOLD, 1 << 25), (_M_TRIM_THRESHOLD, 1 << 28), (_M_ARENA_MAX, 1)):
            set_option(option, value)


def postpone_prefects_extras() -> None:
    """A sixth of Prefect's import. Not for a run with hooks, which may load any kind of block by its name."""
    for name in _EXTRAS:
        sys.modules.setdefault(name, _Postponed(name))
    sys.modules.setdefault("httpx._main", None)  # pyright: ignore[reportArgumentType]  # its optional command line
