"""Turns keywords into the command's flags. The command's own definition says what they are."""

import difflib
import functools
import json
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from . import _native
from ._errors import UsageError


@dataclass(frozen=True)
class Flag:
    name: str
    value: str  # as --help shows it; empty for a switch
    help: str
    repeats: bool

    @property
    def keyword(self) -> str:
        return self.name.replace("-", "_")

    def words(self, given: Any) -> list[str]:
        if not self.value:
            if given not in (True, False):
                raise TypeError(f"{self.keyword} must be True or False, not {given!r}")
            return [f"--{self.name}"] if given else []
        # An empty text after the sign would count as no value at all.
        pairs = ([f"--{self.name}={t}"] if t else [f"--{self.name}", t] for t in self._texts(given))
        return [word for pair in pairs for word in pair]

    def _texts(self, given: Any) -> list[str]:
        if isinstance(given, Mapping) and self.value == "JSON":
            return [json.dumps(dict(given))]
        if isinstance(given, Mapping) and self.value == "PAIRS":
            given = [f"{ours}={theirs or ''}" for ours, theirs in given.items()]
        if isinstance(given, str | os.PathLike) or not isinstance(given, Iterable):
            return [self._text(given)]
        if not self.repeats:
            raise TypeError(f"{self.keyword} takes one value, not a {type(given).__name__}")
        texts = [self._text(item) for item in given]
        if not texts and self.name == "lora-targets":  # which would mean the default
            raise UsageError(f"{self.keyword} is empty")
        if self.value in ("NAMES", "PAIRS") and any("," in text for text in texts):
            raise UsageError(f"{self.keyword}: commas separate its items, so none may hold one")
        return texts

    def _text(self, given: Any) -> str:
        is_number = isinstance(given, numbers.Real) and not isinstance(given, bool)
        if is_number and self.value in ("N", "X", "MIB"):
            return str(given)
        if not isinstance(given, str | os.PathLike):
            raise TypeError(f"{self.keyword} cannot be {given!r}")
        return os.fsdecode(given)


@functools.cache
def flags_of(command: str) -> dict[str, Flag]:
    flags = [Flag(*described) for described in _native.describe_flags(command)]
    return {flag.keyword: flag for flag in flags if flag.name not in ("help", "json")}


def check_keywords(function: str, command: str, keywords: Iterable[str]) -> None:
    known = flags_of(command)
    for keyword in keywords:
        if keyword not in known:
            close = difflib.get_close_matches(keyword, known, n=1)
            hint = f"; did you mean '{close[0]}'?" if close else ""
            raise TypeError(f"{function}() got an unexpected keyword argument '{keyword}'{hint}")


def command_line(command: str, keywords: Mapping[str, Any]) -> list[bytes]:
    words = [command, "--json"]
    for keyword, given in keywords.items():
        words += flags_of(command)[keyword].words(given)
    return [os.fsencode(word) for word in words]


def in_keywords(command: str, message: str) -> str:
    """Spells the flags that a message names as the caller would."""

    def spell(match: re.Match[str]) -> str:
        flag = flags_of(command).get(match[1].replace("-", "_"))
        if flag is None:
            return match[0]
        return f"`{flag.keyword}`" if flag.value else f"`{flag.keyword}=True`"

    return re.sub(r"(?<![\w/-])--([a-z][a-z0-9-]*)", spell, message)
