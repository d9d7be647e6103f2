"""What a section measures with: the contestants, and where its results are kept."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .turns import ROOT, Entries, Result, Worker, by_turns

THREADS = 2
PINS = ("OPENBLAS_", "MKL_", "ONEDNN_", "DNNL_", "ATEN_")
WORKLOADS = ROOT / "bench" / "workloads"


@dataclass
class Lab:
    programs: Path  # the folder with contraflow and contraflow_bench
    results: Path
    pythons: Sequence[str]  # each with a build of PyTorch
    allocators: Sequence[str]
    libraries: Mapping[str, str]  # by the kinds of blas_peer.py
    smoke: bool  # small cases, to try the machinery
    workers: list[Worker] = field(default_factory=list)
    contestants: set[str] = field(default_factory=set)

    def start(self, command: Sequence[str], **environment: str) -> Worker:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(THREADS))
        # Each peer must pick its own best kernels, whatever the shell has pinned it to.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(PINS)}
        self.workers.append(Worker(command, inherited | threads | environment))
        return self.workers[-1]

    def close_workers(self) -> None:
        for worker in self.workers:
            worker.close()
            self.contestants.add(worker.description)
        self.workers.clear()

    def ours(self) -> Worker:
        return self.start([str(self.programs / "contraflow_bench"), "serve"])

    def blas(self, kind: str) -> Worker:
        # NumPy's own BLAS must not start threads beside the peer's.
        command = [sys.executable, "-m", "bench.peers.blas_peer", kind, self.libraries[kind]]
        return self.start(command, MKL_NUM_THREADS="1")

    def torch(self, python: str, allocator: str) -> Worker:
        return self.start(
            [python, "-m", "bench.peers.torch_peer"],
            TORCHINDUCTOR_CACHE_DIR=str(self.results / "inductor"),
            TORCHINDUCTOR_COMPILE_THREADS="1",  # a pool of compilers would start while we time
            TRANSFORMERS_VERBOSITY="error",
            HF_HUB_DISABLE_PROGRESS_BARS="1",
            **({"LD_PRELOAD": allocator} if allocator else {}),
        )

    def winner(self, trial: str) -> Any:
        """What won this trial of the section `pytorch`."""
        kept = self.load("pytorch")
        if kept is None or trial not in kept["data"]:
            raise SystemExit("Run the section `pytorch` first: it finds PyTorch's best set-up.")
        return kept["data"][trial]

    def fastest_torch(self, trial: str) -> Worker:
        return self.torch(*self.winner(trial))

    def time(self, entries: Entries, rounds: int = 15, seconds: float = 0.02) -> dict[str, Result]:
        return by_turns(entries, 1 if self.smoke else rounds, seconds)

    def model_job(self, op: str, workload: str, shape: str) -> str:
        if self.smoke:
            workload, shape = "gemma-nano", "12x64" if op != "Decode" else "1x4"
        return f"{op}/{WORKLOADS / workload}/{shape}"

    def load(self, section: str) -> Any:
        path = self.results / f"{section}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def save(self, section: str, kept: Mapping[str, Any]) -> None:
        (self.results / f"{section}.json").write_text(json.dumps(kept, indent=1))
