"""llama.cpp's programs, from the environment that runs the tests."""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PROGRAMS = Path(sys.prefix) / "bin"


def quantize(source, out, kind, *flags):
    line = [PROGRAMS / "llama-quantize", *flags, source, out, kind, "2"]
    result = subprocess.run(line, capture_output=True, text=True, errors="replace", check=False)
    assert result.returncode == 0, result.stderr[-2000:]
    return out


def split(source, prefix, tensors):
    line = [PROGRAMS / "llama-gguf-split", "--split-max-tensors", str(tensors), source, prefix]
    subprocess.run(line, capture_output=True, check=True)
    return sorted(prefix.parent.glob(f"{prefix.name}-*.gguf"))


class Server:
    def __init__(self, path):
        self.path = path

    def ask(self, route, **request):
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        with connection.sock:
            connection.sock.connect(self.path)
            connection.request("POST" if request else "GET", route, json.dumps(request))
            return json.loads(connection.getresponse().read().decode(errors="replace"))

    def is_ready(self):
        try:
            return self.ask("/health").get("status") == "ok"
        except (FileNotFoundError, ConnectionRefusedError):
            return False

    def ids(self, text):
        return self.ask("/tokenize", content=text, add_special=True)["tokens"]

    def greedy(self, prompt, count):
        tokens = []
        for _ in range(count):
            tokens += self.log_probabilities(prompt + tokens, 1)
        return tokens

    def log_probabilities(self, prompt, count):
        """Of the likeliest tokens after `prompt`, by id."""
        # The server refuses to return a stray byte. The bias comes after the probabilities.
        options = {"n_predict": 1, "n_probs": count, "logit_bias": [["e", 1000]]}
        answer = self.ask("/completion", prompt=prompt, **options)
        likeliest = answer["completion_probabilities"][0]["top_logprobs"]
        return {each["id"]: each["logprob"] for each in likeliest}


@contextmanager
def serving(model, *flags):
    """With its cache in f32, so that only the order of sums differs from ours."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        server = Server(f"{folder}/llama.sock")
        exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", "256", "-np", "1", "-t", "1"]
        line = [PROGRAMS / "llama-server", "-m", model, "--host", server.path, "--no-warmup"]
        process = subprocess.Popen([*line, *exact, *flags], stdout=log, stderr=log)
        try:
            while not server.is_ready():
                assert process.poll() is None, Path(log.name).read_bytes()[-2000:]
                time.sleep(0.02)
            yield server
        finally:
            process.kill()
            process.wait()
