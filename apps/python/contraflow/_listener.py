"""Hears what a command says, and turns it into a progress bar, warnings and callbacks."""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._errors import ContraflowWarning


@dataclass(frozen=True)
class Step:
    """What `on_step` is told."""

    step: int  # counts from 1
    steps: int
    loss: float
    learning_rate: float
    gradient_norm: float  # before clipping
    tokens: int
    seconds: float
    validation: dict[str, float]  # "loss" and any other figures; empty unless this step has one


class Listener:
    """native/python_host.h calls these methods."""

    def __init__(
        self,
        reword: Callable[[str], str],
        progress: bool | None,
        on_step: Callable[[Step], object] | None,
    ) -> None:
        self.results: list[Any] = []
        self._reword = reword
        self._progress = progress
        self._on_step = on_step
        self._bar: Any = None
        self._steps = 0
        self._figures: dict[str, str] = {}

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def print(self, line: str) -> None:
        if self._bar is not None and self._progress is not False:
            self._bar.write(self._reword(line))

    def warn(self, warning: str) -> None:
        if self._bar is not None:
            self._bar.clear()
        warnings.warn(self._reword(warning), ContraflowWarning, stacklevel=4)

    def show(self, result: str) -> None:
        self.results.append(json.loads(result))

    def begin(self, steps: int) -> None:
        from tqdm.auto import tqdm  # the command starts sooner without it

        self._steps = steps
        hidden = None if self._progress is None else not self._progress
        self._bar = tqdm(total=steps, unit="step", disable=hidden, dynamic_ncols=True)

    def start(self, step: int) -> None:
        self._bar.reset()
        self._bar.initial = self._bar.n = self._bar.last_print_n = step
        self._bar.set_description_str("")

    def step(self, number: int, *figures: Any) -> None:
        if number == 0:  # the validation before training
            return
        step = Step(number, self._steps, *figures)
        validation = {f"val_{name}": f"{value:.4f}" for name, value in step.validation.items()}
        self._figures |= {"loss": f"{step.loss:.4f}", **validation}
        self._bar.set_description_str("", refresh=False)
        self._bar.set_postfix(self._figures, refresh=False)
        self._bar.update(number - self._bar.n)
        if validation:
            listed = "  ".join(f"{name} {value}" for name, value in self._figures.items())
            self.print(f"step {number}/{self._steps}  {listed}")
        if self._on_step is not None:
            self._on_step(step)

    def batch(self, work: str, done: int, batches: int) -> None:
        self._bar.set_description_str(f"{work} {done}/{batches}")

    def stopping(self) -> None:
        self.print("stopping, and then saving; an interrupt now ends at once")
