"""The Python package as pip installs it, in fresh environments outside the checkout."""

import json
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from toolchain import CHECKOUT, run

pytestmark = pytest.mark.slow
README = (CHECKOUT / "README.md").read_text()
RUNTIMES = re.compile(r"(linux-vdso|ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))[.-]")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run_in(folder, *command):
    return run("env", "-C", folder, "-u", "PYTHONPATH", *command)


@pytest.fixture(scope="module", params=["wheel", "git"])
def environment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    run(sys.executable, "-m", "venv", folder)
    source = f"git+{CHECKOUT.as_uri()}"
    if request.param == "wheel":
        run_in(folder, "bin/pip", "wheel", "--no-deps", CHECKOUT)
        (source,) = folder.glob("*.whl")
        assert "contraflow/py.typed" in zipfile.ZipFile(source).namelist()
    run_in(folder, "bin/pip", "install", source)
    return folder


def prefix_of(environment):
    code = "import contraflow; print(contraflow.cmake_prefix())"
    return Path(run_in(environment, "bin/python", "-c", code).strip())


def test_it_needs_only_the_runtimes(environment):
    listed = json.loads(
        run_in(environment, "bin/pip", "list", "--format=json", "--disable-pip-version-check")
    )
    assert {row["name"] for row in listed} - {"pip", "setuptools"} == {
        "contraflow",
        "numpy",
        "tqdm",
    }
    (module,) = prefix_of(environment).glob("_native*.so")
    for line in run("ldd", module).splitlines():
        assert RUNTIMES.search(line) or str(environment) in line, line
    assert "AVX2" in run_in(environment, "bin/contraflow", "targets")


def test_its_cmake_config_builds_the_c_example(environment):
    prefix = f"-DCMAKE_PREFIX_PATH={prefix_of(environment)}"
    run_in(environment, "cmake", "-S", CHECKOUT / "examples/c", "-B", "c", prefix)
    run_in(environment, "cmake", "--build", "c")
    data = CHECKOUT / "examples/data"
    assert "step 1," in run_in(
        environment, "c/tune_from_c", data / "tiny-gemma", data / "sample.txt", "tuned"
    )


@pytest.fixture(scope="module")
def from_the_command(build, tmp_path_factory):
    from huggingface_hub import snapshot_download

    folder = tmp_path_factory.mktemp("command")
    (folder / "smol").symlink_to(
        snapshot_download(SMOL, allow_patterns=["*.json", "*.safetensors"])
    )
    (folder / "examples").symlink_to(CHECKOUT / "examples")
    for line in re.findall(
        r"^build/bin/contraflow ((?:train|export) .*)", README.replace("\\\n", ""), re.M
    ):
        run_in(folder, build / "bin/contraflow", *shlex.split(line))
    return folder


def test_the_readmes_recipe_gives_the_bits_of_the_command(environment, from_the_command):
    run_in(environment, "bin/pip", "install", "huggingface_hub")
    shutil.copytree(CHECKOUT / "examples/data", environment / "examples/data")
    printed = run_in(
        environment, "bin/python", "-c", re.search(r"```python\n(.*?)```", README, re.S)[1]
    )
    assert "road=B12; place=Little Snoring; cause=animals; delay=35" in printed
    name = "adapter/adapter_model.safetensors"
    assert (environment / name).read_bytes() == (from_the_command / name).read_bytes()
    assert (environment / "tuned.gguf").stat().st_size > 10**8
