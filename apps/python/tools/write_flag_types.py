"""Prints contraflow/_flags.py, the types of the keywords, from the command's own flags.

Run it with a built package on PYTHONPATH after a flag has changed. A test says when that is due.
"""

import json

from contraflow._keywords import Flag, flags_of

COMMANDS = ["train", "eval", "generate", "classify", "embed", "merge", "export"]
HEADER = '''"""The types of the keywords. Do not edit: write_flag_types.py prints it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._data import Data, PathLike'''
TYPES = {
    "": "bool",
    "N": "int",
    "MIB": "int",
    "X": "float",
    "PATH": "PathLike",
    "DIR": "PathLike",
    "FILE": "PathLike",
    "TEXT": "str",
    "NAMES": "str | Sequence[str]",
    "PAIRS": "str | Mapping[str, str]",
    "JSON": "str | Mapping[str, Any]",
}


def type_of(flag: Flag) -> str:
    if flag.name in ("target", "kernel"):  # their choices depend on the machine
        return "str"
    if flag.value.startswith(":{"):
        return f"Literal{json.dumps(flag.value[2:-1].split(','))}"
    if flag.repeats and flag.value in ("FILE", "TEXT"):
        return "Data" if flag.value == "FILE" else TYPES["NAMES"]
    return TYPES[flag.value]


if __name__ == "__main__":
    print(HEADER)
    for command in COMMANDS:
        print(f"\n\nclass {command.title()}(TypedDict, total=False):")
        for flag in flags_of(command).values():
            print(f"    {flag.keyword}: {type_of(flag)} | None")
