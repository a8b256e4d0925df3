"""How a command ends when it is interrupted, loses its reader, or meets a bug."""

import fcntl
import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, variables, willrun
from tests.support.environments import write_files
from tests.support.tools import compile_native, tool

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux")

PAGE = ("explain", "--cause", "static-tls")


def start(*args, cwd, command=COMMAND, env=None, **streams):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.Popen(
        [*command, *map(str, args)],
        cwd=cwd,
        env=variables(cwd, {"TMPDIR": cwd, **(env or {})}),
        start_new_session=True,
        # A suite that is started in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **streams,
    )


def finish(process):
    with process:
        try:
            _, said = process.communicate(timeout=100)
        finally:
            process.kill()
    return process.returncode, (said or b"").decode()


def at_event(event, mark, action):
    """willrun, with `action` carried out at the first audit event of this name whose arguments show the mark."""
    script = f"""
import os, sys
due = [True]
def hook(event, args):
    if due and event == {event!r} and {mark!r} in str(args[:1]):
        due.clear()
        exec({action!r})
sys.addaudithook(hook)
from willrun._cli import main
main()
"""
    return sys.executable, "-c", script


def wait_for(condition):
    for _ in range(10_000):
        if found := condition():
            return found
        time.sleep(0.01)
    pytest.fail("it never happened")


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


CTRL_C = "os.kill(os.getpid(), 2)"
IN_A_FINALIZER = f"class Doomed:\n def __del__(self): {CTRL_C}\nDoomed()\nimport time; time.sleep(300)"
IN_A_CLASS_BODY = f"class Field:\n def __set_name__(*_): {CTRL_C}\ntype('Owner', (), dict(field=Field()))"


@pytest.mark.parametrize(
    ("event", "mark", "action", "status"),
    [
        ("import", "signal", CTRL_C, 130),
        ("import", "typing", CTRL_C, 130),
        ("import", "click", IN_A_FINALIZER, 130),
        ("import", "click", IN_A_CLASS_BODY, 130),
        ("open", "static-tls", CTRL_C, 130),
        ("os.rename", ".part", CTRL_C, 130),
        ("os.rename", ".part", "os.kill(os.getpid(), 15)", 143),
        ("os.rename", ".part", "os.kill(os.getpid(), 1)", 129),
    ],
    ids=["first import", "start-up", "finalizer", "class body", "at work", "saving", "SIGTERM", "SIGHUP"],
)
def test_a_signal_at_any_moment_is_quiet_and_leaves_the_old_report(event, mark, action, status, tmp_path):
    write_files(tmp_path, {"report": "old"})
    process = start(*PAGE, "--output", "report", cwd=tmp_path, command=at_event(event, mark, action))
    assert finish(process) == (status, "")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_program_that_was_being_asked_ends_too_and_no_file_stays(number, tmp_path):
    write_files(tmp_path, {"bin/python": '#!/bin/sh\necho $$ > "$0.part"; mv "$0.part" "$0.pid"; exec sleep 300\n'})
    (tmp_path / "bin/python").chmod(0o755)
    process = start("needs", "--python", "bin/python", cwd=tmp_path)
    wait_for((tmp_path / "bin/python.pid").exists)
    assert list(tmp_path.glob("willrun-*"))
    for _ in range(3):  # An impatient user does not stop the cleaning up.
        os.killpg(process.pid, number)
    assert finish(process) == (128 + number, "")
    wait_for(lambda: has_ended(int((tmp_path / "bin/python.pid").read_text())))
    assert not list(tmp_path.glob("willrun-*"))


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_the_forked_helper_ends_with_the_command(send, number, tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is no helper on one core")
    library = compile_native("int f(void) { return 1; }", tmp_path / "lib/lib0.so")
    write_files(library.parent, {f"lib{n}.so": library for n in range(1, 9)})
    # Each process stops at its first library after the fork, so that both are at work when the signal comes.
    pause = """
def pause(event, args):
    if event == "open" and str(args[0]).endswith(".so") and "/lib/lib" in str(args[0]):
        open(f"{os.getpid()}.pid", "w").close()
        __import__("time").sleep(300)
sys.addaudithook(pause)
"""
    process = start("check", "lib", "--cpu", "westmere", cwd=tmp_path, command=at_event("os.fork", "", pause))
    wait_for(lambda: len(list(tmp_path.glob("*.pid"))) > 1)
    send(process.pid, number)
    assert finish(process) == (128 + number, "")
    assert all(has_ended(path.stem) for path in tmp_path.glob("*.pid"))


def test_a_signal_that_was_ignored_stays_ignored(tmp_path):
    command = (tool("nohup", "coreutils"), *at_event("open", "static-tls", "os.kill(os.getpid(), 1)"))
    assert finish(start(*PAGE, cwd=tmp_path, command=command)) == (0, "")


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("--help", 0),
        ("jupyter install -h", 0),
        ("--version", 0),
        ("explain /proc/version", 3),
        ("check ./absent", 2),
        ("-?", 2),
    ],
)
def test_a_closed_pipe_changes_nothing(line, status, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    stream = "stderr" if status == 2 else "stdout"
    assert finish(start(*line.split(), cwd=tmp_path, **{stream: writer})) == (status, "")
    os.close(writer)


def test_a_non_blocking_pipe_gets_everything(tmp_path):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    filled = os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    process = start(*PAGE, cwd=tmp_path, stdout=writer)
    wait_for(lambda: os.get_blocking(writer) or process.poll() is not None)
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read()[filled:].decode() == willrun(*PAGE).stdout
    assert finish(process) == (0, "")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("KeyError('hunter2')", "a bug in willrun"),
        ("EOFError", "a bug in willrun"),
        ("BrokenPipeError(32, 'Broken pipe')", "a bug in willrun"),
        ("type('Panic', (BaseException,), {})", "a bug in willrun"),
        ("MemoryError", "ran out of memory"),
        ("OSError(24, 'Too many open files')", "Too many open files"),
    ],
)
def test_an_unexpected_error_is_one_line_and_no_verdict(error, words, tmp_path):
    command = at_event("import", "willrun._commands.cause_pages", f"raise {error}")
    status, said = finish(start(*PAGE, cwd=tmp_path, command=command, env={"WILLRUN_TRACEBACK": None}))
    assert (status, said.count("\n"), words in said, "hunter2" in said) == (3, 1, True, False), said
    assert ("WILLRUN_TRACEBACK=1" in said) == ("bug" in words)


@pytest.mark.parametrize("args", [PAGE, ("run", "true")])
def test_a_bug_fails_a_test_with_its_traceback(args):
    with pytest.raises(AssertionError, match=r"(?s)Traceback.*KeyError: 'planted'"):
        willrun(*args, command=at_event("import", "willrun._commands", "raise KeyError('planted')"))


def test_help_loads_no_machinery():
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from willrun._cli import main; main()"
    loaded = willrun("--help", command=(sys.executable, "-c", script)).stdout.splitlines()[-1].split()
    assert {name.split(".")[1] for name in loaded if name.startswith("willrun.")} <= {
        "_cli",
        "_model",
        "_report",
        "_version",
    }
    assert not {"json", "traceback", "tempfile", "subprocess", "willrun._cli.failures"} & set(loaded)


def test_run_says_itself_why_a_program_cannot_be_emulated(tmp_path):
    tool("qemu-x86_64", "qemu-user")
    source = "void _start(void) {}"
    compile_native(source, tmp_path / "arm", "-nostdlib", "-static", compiler="aarch64-linux-gnu-gcc", shared=False)
    compile_native("int main(void) {}", tmp_path / "lost", "-Wl,--dynamic-linker=/absent/ld.so", shared=False)
    write_files(tmp_path, {"text": "true\n", "plain": ""})
    (tmp_path / "text").chmod(0o755)
    os.mkfifo(tmp_path / "fifo", 0o755)
    for cpu, program, words in (
        ("neoverse-n1", "true", "is built for x86_64"),
        ("westmere", "./arm", "is built for aarch64"),
        ("westmere", "./lost", "needs the loader /absent/ld.so"),
        ("westmere", "./text", "#! line"),
        ("westmere", "./plain", "Permission denied"),
        ("westmere", "./fifo", "Permission denied"),
    ):
        result = willrun("run", "--cpu", cpu, "--", program, cwd=tmp_path)
        assert (result.status, result.stderr.count("\n"), words in result.stderr) == (2, 1, True), result
