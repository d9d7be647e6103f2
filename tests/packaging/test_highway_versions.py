"""The headers and CMake accept the same versions of Highway: those that were tested."""

import shutil

import pytest
from toolchain import CHECKOUT, Toolchain, attempt, configuring, run

ALLOW = "CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY"
WAYS = ["add_subdirectory", "find_package"]


def preprocess_with_highway(prefix, folder, version, *flags):
    major, minor = version.split(".")
    source = folder / "host.cc"
    source.write_text(
        '#include "hwy/base.h"\n#undef HWY_MAJOR\n#undef HWY_MINOR\n'
        f"#define HWY_MAJOR {major}\n#define HWY_MINOR {minor}\n"
        '#include "contraflow/ops/softmax.h"\n'
    )
    flags += "-DCONTRAFLOW_TARGETS=0", *Toolchain.using(prefix, "contraflow").cflags
    return attempt("g++", "-std=c++20", "-E", source, "-o", folder / "host.ii", *flags)


@pytest.mark.parametrize("version", ["1.2", "1.4"])
def test_the_headers_accept_a_tested_highway(prefix, tmp_path, version):
    result = preprocess_with_highway(prefix, tmp_path, version)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize("version", ["1.1", "1.5", "2.3"])
def test_the_headers_refuse_another_highway_unless_it_is_allowed(prefix, tmp_path, version):
    result = preprocess_with_highway(prefix, tmp_path, version)
    assert result.returncode != 0
    assert result.stdout.count("error: ") == 1
    assert f"only with Highway 1.2 to 1.4. Use one of those, or define {ALLOW}" in result.stdout
    assert preprocess_with_highway(prefix, tmp_path, version, f"-D{ALLOW}").returncode == 0


def fake_highway(folder, version):
    """A package with a version file like Highway's own, and nothing to compile against."""
    package = folder / version / "lib/cmake/hwy"
    package.mkdir(parents=True)
    (package / "hwy-config.cmake").write_text(
        "if(NOT TARGET hwy::hwy)\n  add_library(hwy::hwy INTERFACE IMPORTED)\nendif()\n"
    )
    (folder / "write.cmake").write_text(
        "include(CMakePackageConfigHelpers)\n"
        f'write_basic_package_version_file("{package}/hwy-config-version.cmake" '
        f"VERSION {version} COMPATIBILITY SameMajorVersion)\n"
    )
    run("cmake", "-P", folder / "write.cmake")
    return folder / version


def configure_with_highways(prefix, folder, way, versions, **variables):
    """Configures a user's project that sees only these versions, in this order."""
    origin = CHECKOUT
    if way == "find_package":
        origin = folder / "installed"
        shutil.copytree(prefix, origin, ignore=shutil.ignore_patterns("hwy", "libhwy*", "bin"))
    variables |= {
        "CMAKE_PREFIX_PATH": ";".join(str(fake_highway(folder, each)) for each in versions),
        "CMAKE_FIND_ROOT_PATH": folder,
        "CMAKE_FIND_ROOT_PATH_MODE_PACKAGE": "ONLY",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
    }
    return attempt(*configuring(folder / "build", way, origin, **variables))


def chosen_highway(folder):
    cache = (folder / "build/CMakeCache.txt").read_text()
    return cache.split(f"hwy_DIR:PATH={folder}/")[1].split("/")[0]


@pytest.mark.parametrize("way", WAYS)
def test_cmake_passes_over_an_untested_highway(prefix, tmp_path, way):
    result = configure_with_highways(prefix, tmp_path, way, ["1.5.0", "1.1.0", "1.4.9"])
    assert result.returncode == 0, result.stdout
    assert chosen_highway(tmp_path) == "1.4.9"
    assert ALLOW not in (tmp_path / "build/compile_commands.json").read_text()


@pytest.mark.parametrize("way", WAYS)
def test_cmake_says_how_to_go_on_with_an_untested_highway(prefix, tmp_path, way):
    result = configure_with_highways(prefix, tmp_path, way, ["1.5.0"])
    assert result.returncode != 0
    assert "1.2.0...<1.5" in result.stdout
    assert f"{ALLOW}=ON" in result.stdout


@pytest.mark.parametrize("way", WAYS)
def test_cmake_takes_an_untested_highway_if_it_is_allowed(prefix, tmp_path, way):
    result = configure_with_highways(prefix, tmp_path, way, ["1.5.0"], **{ALLOW: "ON"})
    assert result.returncode == 0, result.stdout
    assert chosen_highway(tmp_path) == "1.5.0"
    assert f"-D{ALLOW}" in (tmp_path / "build/compile_commands.json").read_text()
