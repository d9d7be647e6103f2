"""The package's exceptions and its warning."""

import importlib
from types import ModuleType


class Error(RuntimeError):
    """Bad input, or a run that has failed. The message names the cause."""

    __module__ = "contraflow"


class UsageError(Error, ValueError):
    """An argument that is out of range, of the wrong kind, or at odds with another."""

    __module__ = "contraflow"


class StopTraining(Exception):
    """Raise it in `on_step` to end the run early. It saves, and `train` returns as usual."""

    __module__ = "contraflow"


class ContraflowWarning(UserWarning):
    """What the command prints as a warning."""

    __module__ = "contraflow"


def optional_module(name: str, reason: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Error(f"{reason}, run `pip install {name.partition('.')[0]}`") from error
