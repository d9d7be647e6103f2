"""Runs `tokenizers` 1, which cannot share a process with transformers.

Usage: newest_tokenizers.py FOLDER OUT. Saves FOLDER's tokenizer.json into OUT in that package's own
format, and prints the ids of each text in FOLDER's texts.json.
"""

import json
import sys
from pathlib import Path

import tokenizers

if __name__ == "__main__":
    assert tokenizers.__version__.startswith("1."), tokenizers.__version__
    folder, out = map(Path, sys.argv[1:])
    tokenizers.Tokenizer.from_file(folder / "tokenizer.json").save(out / "tokenizer.json")
    compiled = tokenizers.Tokenizer.from_file(out / "tokenizer.json").compile()
    texts = json.loads((folder / "texts.json").read_text())
    print(json.dumps([compiled.encode(text).ids for text in texts]))
