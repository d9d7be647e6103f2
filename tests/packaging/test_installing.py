"""Each way to get Contraflow into a user's project."""

import hashlib
import json
import shutil

import pytest
from toolchain import CHECKOUT, PROGRAMS, Toolchain, attempt, configuring, run

# One SIMD target and no optimisation keep these builds short.
CHEAP = "-DCONTRAFLOW_TARGETS=0"


def build_and_run(folder, program, *arguments):
    run("cmake", "--build", folder, "--target", program)
    return run(folder / program, *arguments)


@pytest.fixture(scope="module")
def highway(prefix):
    """Where the archive keeps Highway, if the system has none."""
    return ";".join(map(str, prefix.glob("lib*/contraflow")))


@pytest.fixture(scope="module")
def trained(prefix, tmp_path_factory):
    data = prefix / "share/contraflow/data"
    folder = tmp_path_factory.mktemp("trained") / "model"
    inputs = "--model", data / "tiny-gemma", "--data", data / "sample.txt"
    options = "--steps", 40, "--batch", 8, "--seq", 32, "--lr", 2e-3, "--json"
    output = run(prefix / "bin/contraflow", "train", *inputs, "--out", folder, *options)
    assert json.loads(output.splitlines()[-1])["val_loss"] < 4  # guessing bytes gives 5.5
    return folder


def test_the_installed_command_trains_and_writes(prefix, trained):
    options = "--prompt", "The ", "--max-tokens", 20, "--json"
    output = run(prefix / "bin/contraflow", "generate", "--model", trained, *options)
    assert json.loads(output.splitlines()[-1])["output_ids"]


def test_the_archive_does_not_lean_on_the_build(prefix, build):
    texts = [path.read_text() for kind in ("*.cmake", "*.pc") for path in prefix.rglob(kind)]
    for text in [*texts, run("readelf", "--dynamic", prefix / "bin/contraflow")]:
        assert str(build) not in text
        assert str(CHECKOUT) not in text


def test_cmake_install_gives_the_files_of_the_archive(prefix, build, tmp_path):
    run("cmake", "--install", build, "--prefix", tmp_path)
    installed = {path.relative_to(tmp_path) for path in tmp_path.rglob("*")}
    assert installed == {path.relative_to(prefix) for path in prefix.rglob("*")}


def test_find_package(prefix, trained, tmp_path):
    run(*configuring(tmp_path, "find_package", prefix, VERSION="0.1", COMPONENTS="precompiled;io"))
    assert "loss" in build_and_run(tmp_path, "model_precompiled")
    assert build_and_run(tmp_path, "model_folder", trained) == "256\n"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"VERSION": "99"}, 'version "99"'),
        ({"COMPONENTS": "gpu"}, "has no component 'gpu'"),
        ({"COMPONENTS": "mpi", "CMAKE_DISABLE_FIND_PACKAGE_MPI": "ON"}, "mpi"),
    ],
)
def test_find_package_refuses(prefix, tmp_path, variables, message):
    result = attempt(*configuring(tmp_path, "find_package", prefix, **variables))
    assert result.returncode != 0
    assert message in " ".join(result.stdout.split())


def test_pkg_config(prefix, tmp_path):
    toolchain = Toolchain.using(prefix, "contraflow-precompiled >= 0.1", "contraflow-io")
    assert run(toolchain.link(tmp_path / "program", PROGRAMS / "one_op.cc"))


def test_add_subdirectory_asks_for_highway_alone(highway, tmp_path):
    variables = {"CMAKE_PREFIX_PATH": highway, "CMAKE_CXX_FLAGS": CHEAP}
    run(*configuring(tmp_path, "add_subdirectory", CHECKOUT, **variables))
    cache = (tmp_path / "CMakeCache.txt").read_text()
    assert "hwy_DIR" in cache
    for package in ("json_DIR", "Pcre2", "Utf8proc", "CLI11", "GTest", "benchmark_DIR", "MPI_CXX"):
        assert package not in cache
    assert "Building" not in run("cmake", "--build", tmp_path)
    assert build_and_run(tmp_path, "one_op_header_only")


def test_fetch_content_from_a_git_url(highway, tmp_path):
    repository = tmp_path / "contraflow"
    for folder in ("cmake", "include"):
        shutil.copytree(CHECKOUT / folder, repository / folder)
    shutil.copy(CHECKOUT / "CMakeLists.txt", repository)
    git = "git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", ".")
    run(*git, "commit", "--message=Copy the checkout")

    folder = tmp_path / "build"
    variables = {"CMAKE_PREFIX_PATH": highway, "CMAKE_CXX_FLAGS": CHEAP}
    run(*configuring(folder, "FetchContent", repository.as_uri(), **variables))
    assert "loss" in build_and_run(folder, "model_header_only")


def fake_pcre2(prefix, minor):
    for folder in ("include", "lib"):
        (prefix / folder).mkdir(parents=True)
    (prefix / "include/pcre2.h").write_text(
        f"#define PCRE2_MAJOR 10\n#define PCRE2_MINOR {minor}\n"
    )
    (prefix / "lib/libpcre2-8.so").touch()
    return prefix


@pytest.mark.parametrize("cached", [False, True])
def test_a_pcre2_that_is_too_old_is_passed_over(highway, tmp_path, cached):
    old, new = fake_pcre2(tmp_path / "old", 37), fake_pcre2(tmp_path / "new", 40)
    variables = {"CMAKE_PREFIX_PATH": f"{old};{new};{highway}", "CONTRAFLOW_IO": "ON"}
    if cached:
        variables["ContraflowPcre2_INCLUDE_DIR"] = old / "include"
        variables["ContraflowPcre2_LIBRARY"] = old / "lib/libpcre2-8.so"
    run(*configuring(tmp_path / "build", "add_subdirectory", CHECKOUT, **variables))
    cache = (tmp_path / "build/CMakeCache.txt").read_text()
    assert f"ContraflowPcre2_INCLUDE_DIR:PATH={new}/include\n" in cache
    assert f"ContraflowPcre2_LIBRARY:FILEPATH={new}/lib/libpcre2-8.so\n" in cache


@pytest.mark.parametrize("intact", [True, False])
def test_a_missing_package_is_built_from_its_pinned_release(tmp_path, intact):
    header = "cmake_minimum_required(VERSION 3.25)\nproject(sample CXX)\n"
    (tmp_path / "sample-1.0").mkdir()
    (tmp_path / "sample-1.0/CMakeLists.txt").write_text(
        f"{header}add_library(sample INTERFACE)\ninstall(TARGETS sample EXPORT sample-config)\n"
        "install(EXPORT sample-config DESTINATION lib/cmake/sample)\n"
    )
    archive = tmp_path / "sample.tar.gz"
    run("tar", "-czf", archive, "-C", tmp_path, "sample-1.0")
    checksum = hashlib.sha256(archive.read_bytes() if intact else b"").hexdigest()
    (tmp_path / "CMakeLists.txt").write_text(
        f'{header}include("{CHECKOUT}/cmake/Require.cmake")\ncontraflow_require(sample sample '
        f'INTO "${{CONTRAFLOW_BUNDLED}}" URL {archive.as_uri()} SHA256 {checksum})\n'
    )
    options = "-DCONTRAFLOW_DOWNLOAD=ON", "-DCONTRAFLOW_MICROMAMBA=OFF"
    result = attempt("cmake", "-S", tmp_path, "-B", tmp_path / "build", *options)
    assert (result.returncode == 0) == intact, result.stdout
    assert (tmp_path / "build/deps/bundled/lib/cmake/sample").exists() == intact
