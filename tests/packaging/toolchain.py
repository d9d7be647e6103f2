"""Runs compilers and programs as a user of an installed copy would."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).resolve().parent / "programs"
CONSUMER = PROGRAMS.parent / "consumer"
MATRIX_LIBRARIES = os.environ.get("MATRIX_LIBRARIES", "/usr")  # the prefix of oneDNN and OpenBLAS
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror")


def attempt(*command: object, **environment: str) -> subprocess.CompletedProcess[str]:
    """Runs a command that may fail. Its errors are part of `stdout`."""
    return subprocess.run(
        list(map(str, command)),
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )


def run(*command: object, **environment: str) -> str:
    result = attempt(*command, **environment)
    assert result.returncode == 0, f"{shlex.join(result.args)}\n{result.stdout[:8000]}"
    return result.stdout


def configuring(folder: Path, way: str, origin: object, **variables: object) -> tuple[object, ...]:
    """The command that configures a user's project, which gets Contraflow in that `way`."""
    variables |= {"WAY": way, "FROM": origin}
    return "cmake", "-S", CONSUMER, "-B", folder, *(f"-D{k}={v}" for k, v in variables.items())


def unpack_archive(build: Path, folder: Path) -> Path:
    """Packs `build` with CPack and unpacks it under another name. Returns that prefix."""
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", folder / "packed")
    (archive,) = (folder / "packed").glob("*.tar.gz")
    prefix = folder / "moved"
    prefix.mkdir()
    run("tar", "-xf", archive, "-C", prefix, "--strip-components=1")
    run("cmake", "-E", "rm", "-rf", folder / "packed")
    return prefix


@dataclass(frozen=True)
class Toolchain:
    """A compiler, with the flags that pkg-config gives for an installed copy."""

    compiler: str
    cflags: tuple[str, ...]
    libs: tuple[str, ...]

    @staticmethod
    def using(prefix: Path, *packages: str, compiler: str = "g++") -> "Toolchain":
        folders = [*map(str, prefix.glob("lib*/pkgconfig")), os.environ.get("PKG_CONFIG_PATH", "")]

        def flags(kind: str) -> tuple[str, ...]:
            output = run("pkg-config", kind, *packages, PKG_CONFIG_PATH=os.pathsep.join(folders))
            return tuple(shlex.split(output))

        return Toolchain(compiler, flags("--cflags"), flags("--libs"))

    def compile(self, *arguments: object) -> None:
        run(self.compiler, "-std=c++20", *STRICT, f"-I{PROGRAMS}", *arguments, *self.cflags)

    def link(self, program: Path, *arguments: object) -> Path:
        self.compile(*arguments, "-o", program, *self.libs)
        return program
