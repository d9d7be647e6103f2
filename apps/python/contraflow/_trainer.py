"""The commands as functions."""

import inspect
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from . import _flags, _native
from ._data import data_paths
from ._errors import Error, StopTraining
from ._hub import model_folder
from ._keywords import check_keywords, command_line, flags_of, in_keywords
from ._listener import Listener, Step

Function = TypeVar("Function", bound=Callable[..., Any])


class Result(SimpleNamespace):
    """The figures of the command's `--json`, as attributes. `vars(result)` is a dict of them."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _command_of(function: str) -> str:
    return "eval" if function == "evaluate" else function


def _prepared(command: str, flags: Mapping[str, Any]) -> dict[str, Any]:
    given = {keyword: value for keyword, value in flags.items() if value is not None}
    for keyword, value in given.items():
        is_path = flags_of(command)[keyword].value in ("PATH", "DIR", "FILE")
        if not (is_path and isinstance(value, str | os.PathLike) and value):
            continue
        if str(value).startswith("~"):
            given[keyword] = Path(value).expanduser()
        elif keyword == "out":  # Python may change the working folder during the run
            given[keyword] = Path(value).absolute()
        elif keyword in ("model", "adapter", "teacher"):
            given[keyword] = model_folder(value)
    return given


def _run(
    function: str,
    flags: Mapping[str, Any],
    progress: bool | None = False,
    on_step: Callable[[Step], object] | None = None,
) -> Result:
    command = _command_of(function)
    check_keywords(function, command, flags)
    given = _prepared(command, flags)
    names: dict[str, str] = {}  # the caller's, for the paths of temporary files

    def reword(message: str) -> str:
        for path, name in names.items():
            message = message.replace(path, name)
        return in_keywords(command, message)

    listener = Listener(reword, progress, on_step)
    with tempfile.TemporaryDirectory(prefix="contraflow-") as scratch:
        for keyword in given.keys() & {"data", "val_data"}:
            paths = data_paths(given[keyword], Path(scratch, keyword), given.get("out"))
            given[keyword] = [path for path, _ in paths]
            names.update(paths)
        try:
            figures, interruption = _native.run(command_line(command, given), listener)
        except Error as error:
            raise type(error)(reword(str(error))) from None
        finally:
            listener.close()
    if interruption is not None and not isinstance(interruption, StopTraining):
        raise interruption
    result = Result(**json.loads(figures))
    if listener.results and "data" in given:
        result.results = listener.results
    return result


def _with_flags(function: Function) -> Function:
    """Shows the flags in `help` and to notebooks' completion."""
    flags = flags_of(_command_of(function.__name__)).values()
    signature = inspect.signature(function)
    keywords = [
        inspect.Parameter(flag.keyword, inspect.Parameter.KEYWORD_ONLY, default=None)
        for flag in flags
    ]
    own = list(signature.parameters.values())[:-1]
    vars(function)["__signature__"] = signature.replace(parameters=[*keywords, *own])
    lines = "".join(f"\n    {flag.keyword}: {flag.help}" for flag in flags)
    described = in_keywords(_command_of(function.__name__), lines)
    function.__doc__ = f"{inspect.getdoc(function)}\n\nKeywords:{described}"
    return function


@_with_flags
def train(
    *,
    on_step: Callable[[Step], object] | None = None,
    progress: bool | None = None,
    **flags: Unpack[_flags.Train],
) -> Result:
    """Trains or fine-tunes a model, and saves it in `out`.

    `on_step` is called after each step. An exception in it, or a KeyboardInterrupt, is raised once
    the run has saved. `progress=False` prints nothing, and True draws the bar even in a log.
    """
    return _run("train", flags, progress, on_step)


@_with_flags
def evaluate(**flags: Unpack[_flags.Eval]) -> Result:
    """Finds the `loss` over all of `data`."""
    return _run("evaluate", flags)


@_with_flags
def generate(**flags: Unpack[_flags.Generate]) -> Result:
    """Continues `prompt` as `text`, or answers the prompts of `data` in `out` or as `results`."""
    return _run("generate", flags)


@_with_flags
def classify(**flags: Unpack[_flags.Classify]) -> Result:
    """Gives the `prediction` for `text`, or those for `data` in `out` or as `results`."""
    return _run("classify", flags)


@_with_flags
def embed(**flags: Unpack[_flags.Embed]) -> Result:
    """Gives the `embedding` of `text`, or those of `data` in `out` or as `results`."""
    return _run("embed", flags)


@_with_flags
def merge(**flags: Unpack[_flags.Merge]) -> Result:
    """Writes a model whose weights include an adapter."""
    return _run("merge", flags)


@_with_flags
def export(**flags: Unpack[_flags.Export]) -> Result:
    """Writes a model, or its adapter alone, as a GGUF file."""
    return _run("export", flags)
