"""Keeps a command's start short."""

import os
import sys
from typing import Any


class _NoPandas:
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def import_arrow_alone() -> None:
    """Arrow imports pandas, where it is installed, with its first Python value: a third of a second.

    It looks only once, and looks again by itself when a hook really asks for a frame.
    """
    # Else NumPy's linear algebra threads, which Syncline never uses, spin for a while after they start.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    import pyarrow

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(finder)
