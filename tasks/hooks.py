"""Calls a user's `module:function` with rows, as Arrow or as pandas."""

import inspect
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..connectors.frames import introduce_pandas
from ..definitions.document import Place
from ..definitions.errors import SynclineError, suggestion

if TYPE_CHECKING:
    import pyarrow as pa

loaded_modules: set[str] = set()


def load_function(name: str, folder: Path, place: Place) -> Callable[..., Any]:
    module_name, _, function_name = name.partition(":")
    try:
        module = _imported(module_name, folder)
    except (Exception, SystemExit) as error:
        raise place.error(
            f"cannot import {module_name} from the project's folder: {described(error, folder)}"
        ) from None
    if not callable(function := getattr(module, function_name, None)):
        public = [n for n, value in vars(module).items() if inspect.isfunction(value)]
        raise place.error(
            f"{module_name} has no function '{function_name}'. {suggestion(function_name, public, 'functions')}"
        )
    return function


@dataclass(frozen=True)
class Hook:
    """A user's function of rows."""

    call: Callable[["pa.Table"], Any]
    row_by_row: bool  # its author says that no row of its result depends on another row

    def __call__(self, rows: "pa.Table") -> Any:
        return self.call(rows)


def load_hook(name: str, folder: Path, place: Place) -> Hook:
    introduce_pandas()
    function = load_function(name, folder, place)
    first = next(iter(inspect.signature(function).parameters.values()), None)
    wants_pandas = first is not None and "DataFrame" in str(first.annotation)

    def call(rows: "pa.Table") -> Any:
        try:
            return function(_as_frame(rows) if wants_pandas else rows)
        except (Exception, SystemExit) as error:
            raise SynclineError(f"{place}: the hook {name} failed: {described(error, folder)}") from None

    return Hook(call, getattr(function, "row_by_row", False) is True)


def _imported(name: str, folder: Path) -> Any:
    # Another project in this process may have a module of the same name.
    top = name.partition(".")[0]
    origin = getattr(sys.modules.get(top), "__file__", None)
    is_local = (folder / f"{top}.py").exists() or (folder / top).is_dir()
    if origin and is_local and not Path(origin).is_relative_to(folder):
        for loaded in [module for module in sys.modules if module.partition(".")[0] == top]:
            del sys.modules[loaded]
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    sys.path.insert(0, str(folder))
    invalidate_caches()
    loaded_modules.add(name)
    return import_module(name)


def _as_frame(rows: "pa.Table") -> Any:
    import pandas

    # With NumPy's types, one NULL would turn a column of integers into floats.
    return rows.to_pandas(types_mapper=pandas.ArrowDtype)


def described(error: BaseException, folder: Path) -> str:
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).is_relative_to(folder)]
    where = f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"
