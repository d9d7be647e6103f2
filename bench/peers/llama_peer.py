"""llama.cpp as a peer: decoding from a GGUF file. pip compiles its package for this CPU."""

import os
import sqlite3  # noqa: F401  # under conda it needs a newer libstdc++ than llama.cpp would load

import llama_cpp

from .serving import Call, Job, serve


def decoding(job: Job) -> Call:
    """Fills an empty cache, one token at a time."""
    _, length = job.shape
    threads = int(os.environ["OMP_NUM_THREADS"])
    flash = "flash" in job.options
    model = llama_cpp.Llama(
        job.folder, n_threads=threads, n_threads_batch=threads, flash_attn=flash, verbose=False
    )

    def decode() -> None:
        model.reset()
        for _ in range(length):
            model.eval([1])

    return decode


if __name__ == "__main__":
    serve(decoding, f"llama-cpp-python {llama_cpp.__version__}")
