"""Is this driver new enough for this CUDA runtime? The oracle is `cudaGetDeviceCount` over a real `libcuda`.

It needs a machine without an NVIDIA driver. There a runtime that accepts the library goes on to find no device.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scoreboard.cache import Cache
from scoreboard.installers import create_conda, install_foreign
from scoreboard.product import ask_for_report, willrun
from scoreboard.suite import Score, Suite, Target
from scoreboard.tools import Command, ScoreboardError, build_step, last_words

_INSUFFICIENT_DRIVER = 35
_DEBIAN_RELEASE = "bookworm"
_ORACLE = """
import ctypes, sys
runtime, number = ctypes.CDLL(sys.argv[1]), ctypes.c_int()
status = runtime.cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))
if sys.argv[2:]:
    ctypes.CDLL(sys.argv[2]).cuDriverGetVersion(ctypes.byref(number))
print(status, "%d.%d" % (number.value // 1000, number.value % 1000 // 10) if number.value else None)
"""


@dataclass(frozen=True)
class DriverCase:
    id: str
    cache: Cache
    runtime: str
    """A pinned requirement for pip, or one for conda-forge after `conda:`."""
    driver: str | None
    """The Debian package that holds `libcuda`."""
    driver_cuda: str | None
    """What that library's `cuDriverGetVersion` gives."""
    status: int
    """What `cudaGetDeviceCount` returns."""

    @property
    def expected(self) -> str:
        if self.status != _INSUFFICIENT_DRIVER:
            return "accepted"
        return "driver-too-old" if self.driver else "driver-unavailable"

    def build(self) -> None:
        self._libcudart()
        self._driver_folder()

    def commands(self) -> list[Command]:
        return [self._probe(), self._check(self._packaged_version())]

    def measure(self) -> str | None:
        arguments = [sys.executable, "-I", "-c", _ORACLE, str(self._libcudart())]
        done = Command([*arguments, *(["libcuda.so.1"] if self.driver else [])], self._variables()).run()
        return None if done.stdout.split() == [str(self.status), str(self.driver_cuda)] else last_words(done)

    def score(self) -> Score:
        driver = ask_for_report(self._probe())[1]["driver"]
        read, real = (driver["version"], driver["cuda"]), (self._packaged_version(), self.driver_cuda)
        if read != real:
            return Score(False, f"the probe reads {read}", f"the library is {real}")
        _, report = ask_for_report(self._check(driver["version"]))
        found = [each for each in report["findings"] if each["cause"].startswith("driver-")]
        errors = [each for each in found if each["severity"] == "error"]
        if errors:
            cause, summary = errors[0]["cause"], errors[0]["summary"]
            return Score(cause == self.expected, cause, summary, false_alarm=self.expected == "accepted")
        got = "accepted" if report["verdict"] == "runs" else report["verdict"]
        return Score(got == self.expected, got)

    def _probe(self) -> Command:
        return willrun("machine", variables=self._variables())

    def _check(self, version: str | None) -> Command:
        return willrun("check", self._libcudart(), "--gpu", "T4", "--driver", version or "none")

    def _variables(self) -> dict[str, str]:
        folder = self._driver_folder()
        return {"LD_LIBRARY_PATH": str(_only(folder, "libcuda.so.*").parent)} if folder else {}

    def _libcudart(self) -> Path:
        def build(at: Path) -> None:
            if self.runtime.startswith("conda:"):
                create_conda(at / "env", ["--no-deps", self.runtime.removeprefix("conda:")])
            else:
                install_foreign(at, "3.11", [self.runtime], self.cache)

        name = self.runtime.removeprefix("conda:").replace("==", "-")
        return _only(self.cache.ensure(f"shared/{name}", self.runtime, build), "libcudart.so.*")

    def _driver_folder(self) -> Path | None:
        return unpacked_driver(self.driver, self.cache) if self.driver else None

    def _packaged_version(self) -> str | None:
        """From Debian's name for the package file, which owes nothing to the probe."""
        folder = self._driver_folder()
        return _only(folder, "*.deb").name.split("_")[1].partition("-")[0] if folder else None


def unpacked_driver(package: str, cache: Cache) -> Path:
    """The folder with one of Debian's packages of `libcuda`, unpacked."""
    return cache.ensure(f"shared/{package}", _DEBIAN_RELEASE, lambda at: _unpack_non_free(package, at))


def _unpack_non_free(package: str, folder: Path) -> None:
    """Download with an apt state of its own, so that the system's sources and packages stay as they are."""
    listed = Command(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]).run().stdout.split()
    mirror = next((address for address in listed if address.endswith("/debian/")), None)
    if mirror is None:
        raise ScoreboardError("apt has no Debian mirror among its sources")
    state = folder / "apt"
    (state / "lists/partial").mkdir(parents=True)
    keyring = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg"
    (state / "sources.list").write_text(f"deb [{keyring}] {mirror} {_DEBIAN_RELEASE} non-free\n")
    options = [f"-oDir::Etc::SourceList={state}/sources.list", "-oDir::Etc::SourceParts=-", f"-oDir::Cache={state}"]
    options.append(f"-oDir::State::Lists={state}/lists")
    build_step("apt-get", *options, "update")
    build_step("env", "--chdir", folder, "apt-get", *options, "download", package)
    build_step("dpkg-deb", "--extract", _only(folder, "*.deb"), folder / "root")


def _only(folder: Path, pattern: str) -> Path:
    found = [path for path in folder.rglob(pattern) if not path.is_symlink()]
    if len(found) != 1:
        raise ScoreboardError(f"{folder} holds {len(found)} files named {pattern}, not one")
    return found[0]


def parse(row: dict[str, Any], cache: Cache) -> DriverCase:
    return DriverCase(cache=cache, **row)


def targets(scored: Sequence[tuple[DriverCase, Score]]) -> list[Target]:
    return [Target("The runtime's own verdict on the driver", sum(score.right for _, score in scored), len(scored))]


SUITE = Suite("drivers", parse, targets)
