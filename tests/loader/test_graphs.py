"""The loader model against the real loaders, on generated graphs of libraries."""

import os
import random
import subprocess
from collections import Counter

import pytest

from tests.support.tools import compile_native, tool
from willrun._binary.store import Store
from willrun._loader.platform import Platform
from willrun._loader.process import Process
from willrun._loader.search import Search
from willrun._loader.verify import verify
from willrun._machine.resolve import resolve_machine
from willrun._model.options import Options
from willrun._model.usage import FileRef
from willrun._tree import HostTree

GRAPHS = 120
FOLDERS = ("a", "b", "c")
NAMES = [f"libg{number}.so" for number in range(5)]
DRIVER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info *info, size_t size, void *data) { puts(info->dlpi_name); return 0; }
int main(int count, char **words) {
    for (int i = 1; i < count; i++)
        if (!dlopen(words[i] + 1, RTLD_NOW | (words[i][0] == 'G' ? RTLD_GLOBAL : RTLD_LOCAL))) {
            printf("FAILED %d %s\n", i, dlerror());
            return 0;
        }
    return dl_iterate_phdr(show, 0);
}
"""


def link(path, *, soname=None, defines=(), uses=(), version=None, needs=(), flags=()):
    """Link a library of data only, without a compiler or a C library: hundreds are needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source = "".join(f".globl {name}\n.type {name},@object\n.size {name},8\n{name}: .quad 0\n" for name in defines)
    source += "".join(f".quad {name}\n" for name in uses)
    subprocess.run([tool("as", "binutils"), "-o", f"{path}.o"], input=f".data\n{source}", text=True, check=True)
    command = [tool("ld", "binutils"), "-shared", "-z", "noexecstack", f"{path}.o", "-o", path, *needs, *flags]
    if soname:
        command += ["-soname", soname]
    if version:
        path.with_suffix(".map").write_text(f"{version} {{ global: *; }};")
        command += ["--version-script", path.with_suffix(".map")]
    subprocess.run(command, check=True, capture_output=True)
    return path


def path_flags(rng, root):
    kind = rng.choice(["", "--disable-new-dtags", "--disable-new-dtags", "--enable-new-dtags"])
    spellings = [f"{start}/{folder}" for folder in FOLDERS for start in ("$ORIGIN/..", "${ORIGIN}/..", root)]
    return [kind, "-rpath", ":".join(rng.sample(spellings, rng.randint(2, 5)))] if kind else []


def generate(rng, root, *, foreign):
    """Copies of five libraries that differ in what they define, need and search. Returns what to open, and how."""
    versioned = {name: rng.random() < 0.3 for name in NAMES}
    stubs = {
        name: link(
            root / "stubs" / name, soname=name, defines=[f"s{number}"], version="V2" if versioned[name] else None
        )
        for number, name in enumerate(NAMES)
    }
    copies = []
    for number, name in enumerate(NAMES):
        for folder in rng.sample(FOLDERS, rng.choice([1, 2, 2, 3])):
            path, kind = root / folder / name, rng.random()
            later = range(number + 1, len(NAMES))
            needed = [other for other in later if rng.random() < 0.4]
            link(
                path,
                soname=name if rng.random() < 0.8 else None,
                defines=[f"s{number}" if rng.random() < 0.9 else "other"],
                uses=[f"s{other}" for other in later if rng.random() < (0.8 if other in needed else 0.1)],
                version=rng.choice(["V1", "V2", "V2", "V2"]) if versioned[name] else None,
                needs=[stubs[NAMES[other]] for other in needed],
                flags=path_flags(rng, root),
            )
            data = path.read_bytes()
            if kind < 0.04 and foreign:
                path.write_bytes(data[:18] + b"\xb7\0" + data[20:])  # for another processor
            elif 0.04 <= kind < 0.06:
                path.write_text("not a library\n" * 100)
            else:
                copies.append(path)
    opens = [rng.choice("GL") + rng.choice([str(path), str(path), path.name]) for path in rng.choices(copies, k=3)]
    variables = {}
    if rng.random() < 0.5:
        variables["LD_LIBRARY_PATH"] = ":".join(str(root / folder) for folder in rng.sample(FOLDERS, rng.randint(1, 2)))
    if rng.random() < 0.2:
        variables["LD_PRELOAD"] = str(link(root / "pre" / "libpre.so", soname=NAMES[-1], defines=["s4"], version="V2"))
    return opens, variables


def real_outcome(driver, opens, variables, root):
    lines = subprocess.run([driver, *opens], env=variables, capture_output=True, text=True, check=True).stdout
    if lines.startswith("FAILED"):
        return int(lines.split()[1]), lines
    return {os.path.realpath(line) for line in lines.splitlines() if line.startswith(str(root))} - {str(driver)}, lines


def model_outcome(driver, opens, variables, root, machine):
    store = Store(HostTree())
    program = store.get(str(driver))
    platform = Platform(store, "x86_64", program.linkage.interpreter)
    process = Process(Search(platform, machine, variables, lambda path: FileRef(path, path)))
    assert not process.start(str(driver)).faults
    for step, word in enumerate(opens, 1):
        opening = process.open(word[1:], global_scope=word[0] == "G")
        verify(process, opening)
        if opening.faults:
            store.close()
            return step, opening.faults
    store.close()
    paths = {os.path.realpath(member.ref.path) for member in process.loaded()}
    return {path for path in paths if path.startswith(str(root))} - {str(driver)}, []


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_the_model_loads_what_the_real_loader_loads(tmp_path, compiler):
    tool(compiler, "musl-tools" if compiler == "musl-gcc" else "gcc")
    machine = resolve_machine(Options())
    rpaths = ["", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../c", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../b"]
    drivers = [
        compile_native(DRIVER, tmp_path / f"driver{n}", "-ldl", *flag.split(), compiler=compiler, shared=False)
        for n, flag in enumerate(rpaths)
    ]
    seen = Counter()
    for seed in range(GRAPHS):
        rng, root = random.Random(seed), tmp_path.resolve() / str(seed)
        # musl does not look at a file's processor, and would load these, which have no code.
        opens, variables = generate(rng, root, foreign=compiler == "gcc")
        driver = root / "bin" / "driver"
        driver.parent.mkdir()
        os.link(rng.choice(drivers), driver)
        real, said = real_outcome(driver, opens, variables, root)
        modelled, faults = model_outcome(driver, opens, variables, root, machine)
        assert modelled == real, f"graph {seed}: {opens} with {variables}\n{said}\n{faults}"
        seen.update({type(fault).__name__ for fault in faults} or ["loads"])
    kinds = ["loads", "MissingLibrary", "MissingSymbols", "Unreadable", *["MissingVersions"] * (compiler == "gcc")]
    assert all(seen[kind] for kind in kinds), seen
