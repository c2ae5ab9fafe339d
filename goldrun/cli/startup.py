"""Shortens the start and the end of a process that does one run."""

import sys
from importlib.abc import MetaPathFinder

from goldrun.system.collector import pause_for_imports


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _keep_pandas_out() -> None:
    """pyarrow imports pandas, where that is installed, to ask whether a list is a Series. It asks only once."""
    import pyarrow

    sys.meta_path.insert(0, finder := _NoPandas())
    pyarrow.array([0])
    sys.meta_path.remove(finder)


def tune_for_one_run() -> None:
    if "prefect" not in sys.modules:
        pause_for_imports()
    _keep_pandas_out()
