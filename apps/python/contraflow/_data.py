"""Makes JSON Lines files of the data that the command could not read as it is."""

import itertools
import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ._errors import ContraflowWarning, Error, UsageError, optional_module

PathLike: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]]

# In these formats, a Dataset gives a table for each row.
TABLE_FORMATS = ("pandas", "arrow", "polars")
RECORD_ENDINGS = {".jsonl", ".ndjson", ".jsonlines", ".json", ".csv", ".tsv"}


def data_paths(given: Any, scratch: Path, out: Any) -> list[tuple[str, str]]:
    """The paths for the command to read, each with the name that the caller knows it by."""
    items = _items_of(given, scratch.name)
    first = list(itertools.islice(items, 1))
    items = itertools.chain(first, items)
    if not (first and isinstance(first[0], str | os.PathLike)):
        return [(_write_rows(items, scratch.with_suffix(".jsonl"), scratch.name), scratch.name)]

    paths: list[tuple[str, str]] = []
    for name in map(os.fspath, items):
        tables = _parquet_files(Path(name), out) if name else []
        if not tables:
            paths.append((name, name))
        for table in tables:
            copy = scratch.with_suffix(f".{len(paths)}.jsonl")
            paths.append((_write_rows(_parquet_rows(table), copy, str(table)), str(table)))
    return paths


def _items_of(given: Any, keyword: str) -> Iterator[Any]:
    if isinstance(given, str | os.PathLike):
        return iter([given])
    if isinstance(given, Mapping):
        raise UsageError(
            f"{keyword} is a mapping; pass a list of examples, or one split of a data set"
        )
    if type(given).__name__ == "DataFrame" and hasattr(given, "iloc"):
        return iter(given.to_dict("records"))
    chosen = getattr(given, "format", None)
    if isinstance(chosen, dict) and chosen["type"] in TABLE_FORMATS:
        return iter(given.with_format(None, columns=chosen["columns"]))
    return iter(given)


def _parquet_files(path: Path, out: Any) -> list[Path]:
    """A folder is treated as the command treats one of JSON Lines files."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    files = [
        f
        for f in files
        if f.is_file() and not any(part.startswith(".") for part in f.relative_to(path).parts)
    ]
    tables = [file for file in files if file.suffix.lower() == ".parquet"]
    if not tables:
        return []
    others = [
        f
        for f in files
        if RECORD_ENDINGS & set(map(str.lower, f.suffixes))
        and not f.name.lower().startswith("dataset_info")
    ]
    if isinstance(out, Path) and out.exists() and any(map(out.samefile, tables + others)):
        raise Error(f"{out}: this is also an input, and is never replaced")
    doubts = [
        f"{path}: {file.name} is not read, since the folder has Parquet files"
        for file in others[:1]
    ]
    if len(tables) > 1:
        held_out = [file for file in tables if file.name.lower().startswith(("test", "val"))]
        doubts += [
            f"{file} is read with the rest of its folder, and not held out" for file in held_out[:1]
        ]
    for doubt in doubts:
        warnings.warn(doubt, ContraflowWarning, stacklevel=5)
    return tables


def _parquet_rows(path: Path) -> Iterator[Any]:
    parquet = optional_module("pyarrow.parquet", f"{path}: to read Parquet")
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
                record = {key: _plain(value, key) for key, value in row.items()}
            except TypeError as error:
                raise UsageError(f"{name}: example {number}: {error}") from None
            print(json.dumps(record), file=file)
    return str(path)


def _plain(value: Any, column: str) -> Any:
    """As JSON can hold it. Tables mark what is missing with NaN."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item, column) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item, column) for key, item in value.items()}
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return _plain(getattr(value, method)(), column)
    raise TypeError(f"the column {column!r} holds {type(value).__name__}; remove it")
