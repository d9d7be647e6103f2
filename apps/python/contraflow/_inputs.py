"""Makes files of the models and the data that the command could not read as they are."""

import importlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from ._errors import Error, UsageError

PathLike: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = PathLike | Sequence[PathLike] | Iterable[Mapping[str, Any]]

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
HUB_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "tokenizer.model"]
# Further copies of the weights.
UNUSED_HUB_FILES = ["onnx/*", "openvino/*", "original/*", "checkpoint-*", "consolidated*"]


def _optional(module: str, reason: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"{reason}, run `pip install {module.partition('.')[0]}`") from error


def model_folder(given: Any) -> Any:
    """A text that names no file, but may name a model on the hub, is downloaded."""
    if not isinstance(given, str) or Path(given).exists() or not HUB_NAME.fullmatch(given):
        return given
    if given.lower().endswith(".gguf"):
        return given
    missing = f"{given}: there is no such folder"
    hub = _optional("huggingface_hub", f"{missing}; if that is the name of a model on the hub")
    try:
        return hub.snapshot_download(
            given, allow_patterns=HUB_FILES, ignore_patterns=UNUSED_HUB_FILES
        )
    except Exception as error:
        raise Error(f"{missing}, and it could not be downloaded from the hub: {error}") from error


def data_paths(given: Any, scratch: Path, out: PathLike | None) -> list[tuple[str, str]]:
    """The paths for the command to read, each with the name that the caller knows it by."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    if isinstance(given, Mapping):
        raise UsageError(
            f"{scratch.name} is a mapping; pass a list of examples, or one split of a data set"
        )
    listed = isinstance(given, list | tuple)
    if not (listed and given and all(isinstance(item, str | os.PathLike) for item in given)):
        # A Dataset may have been set to give tensors or tables.
        rows = given.with_format(None) if _has_other_format(given) else given
        return [(_write_rows(rows, scratch.with_suffix(".jsonl"), scratch.name), scratch.name)]

    paths: list[tuple[str, str]] = []
    for path in map(Path, given):
        tables = _parquet_files(path)
        if not tables:
            paths.append((str(path), str(path)))
        for table in tables:
            if out is not None and Path(out).exists() and table.samefile(out):
                raise Error(f"{out}: this is also an input, and is never replaced")
            copy = scratch.with_suffix(f".{len(paths)}.jsonl")
            paths.append((_write_rows(_parquet_rows(table), copy, str(table)), str(table)))
    return paths


def _has_other_format(rows: Any) -> bool:
    return isinstance(getattr(rows, "format", None), dict) and rows.format["type"] is not None


def _parquet_files(path: Path) -> list[Path]:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() == ".parquet" and file.is_file()]


def _parquet_rows(path: Path) -> Iterator[Any]:
    parquet = _optional("pyarrow.parquet", f"{path}: to read Parquet")
    try:
        with parquet.ParquetFile(path) as table:
            for batch in table.iter_batches(batch_size=1024):
                yield from batch.to_pylist()
    except (OSError, ValueError) as error:
        raise Error(f"{path}: {error}") from error


def _write_rows(rows: Iterable[Any], path: Path, name: str) -> str:
    with path.open("w", encoding="ascii") as file:
        for number, row in enumerate(rows, 1):
            if not isinstance(row, Mapping):
                raise UsageError(f"{name}: example {number} is a {type(row).__name__}, not a dict")
            try:
                print(json.dumps(dict(row), default=_plain, allow_nan=False), file=file)
            except (TypeError, ValueError) as error:
                raise UsageError(f"{name}: example {number}: {error}") from error
    return str(path)


def _plain(value: Any) -> Any:
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} cannot be read; remove its column")
