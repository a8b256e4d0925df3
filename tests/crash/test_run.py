"""`willrun run` on real crashes, and its manners towards programs that do not crash."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from tests.support.cli import willrun
from tests.support.crashing import AVX, XOP, program
from tests.support.environments import install, make_venv, python_of, write_files
from tests.support.tools import compile_native, tool
from willrun._crash import procfs

RUN = [sys.executable, "-m", "willrun", "run"]
EXTENSION = """
#include <Python.h>
#include <pthread.h>
void *kernel(void *unused) { %s return NULL; }
static PyObject *go(PyObject *self, PyObject *threaded) {
    pthread_t thread;
    if (threaded == Py_True) { pthread_create(&thread, NULL, kernel, NULL); pthread_join(thread, NULL); }
    else kernel(NULL);
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"go", go, METH_O}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_c", NULL, -1, methods};
PyMODINIT_FUNC PyInit__c(void) { return PyModule_Create(&definition); }
"""


def run(tmp_path, *words, flags=(), **more):
    result = willrun("run", *flags, "--json", "--output", tmp_path / "report.json", "--", *words, **more)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["status"] == result.status
    return report


def errors(report):
    return [finding["cause"] for finding in report["findings"] if finding["severity"] == "error"]


def environment(tmp_path, statement, init="from ._c import go"):
    built = compile_native(EXTENSION % statement, tmp_path / "_c.so", f"-I{sysconfig.get_path('include')}", "-pthread")
    venv = make_venv(tmp_path / "env")
    install(venv, "fastmath", "2.0", {"fastmath/__init__.py": init, "fastmath/_c.so": built})
    return python_of(venv)


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(") ")[2][0] != "Z"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_an_illegal_instruction_in_a_c_program(tmp_path):
    crashing = program(tmp_path / "crash", XOP)
    report = run(tmp_path, crashing)
    (crash,) = report["crashes"]
    assert (report["status"], report["verdict"], errors(report)) == (132, "fails", ["cpu-isa-missing"])
    assert (crash["function"], crash["file"], crash["instruction"][:6]) == ("work", str(crashing), "vprotd")
    result = willrun("run", "--", crashing)
    assert result.stdout == ""
    assert "it needs XOP" in result.stderr


@pytest.mark.parametrize("threaded", [False, True])
def test_a_crash_in_an_extension_names_the_package(tmp_path, threaded):
    script = write_files(tmp_path, {"train.py": f"import fastmath\n\nfastmath.go({threaded})\n"}) / "train.py"
    report = run(tmp_path, environment(tmp_path, XOP), script)
    (crash,), (finding,) = report["crashes"], report["findings"]
    assert (report["status"], crash["function"], "xop" in crash["features"]) == (132, "kernel", True)
    assert (finding["package"], finding["version"], finding["file"]) == ("fastmath", "2.0", "fastmath/_c.so")
    assert crash["python_stack"] == [{"file": str(script), "line": 3, "function": "<module>"}]


@pytest.mark.parametrize(("ending", "status", "severity"), [("exit 3", 3, "error"), ("true", 0, "warning")])
def test_a_crash_in_a_grandchild(tmp_path, ending, status, severity):
    crashing = program(tmp_path / "crash", XOP)
    report = run(tmp_path, "sh", "-c", f"sh -c '{crashing}; {crashing}; true' 2>/dev/null; {ending}")
    assert report["status"] == status
    assert [(f["cause"], f["severity"]) for f in report["findings"]] == [("cpu-isa-missing", severity)]
    assert report["crashes"][0]["child"]


@pytest.mark.parametrize(
    ("statement", "status", "words"),
    [
        ("__builtin_trap();", 132, "trap"),
        ("raise(SIGILL);", 132, "sent by itself"),
        ("*(volatile int *)8 = 1;", 139, "segmentation fault"),
        ("abort();", 134, "abort"),
        ("raise(SIGKILL);", 137, "Nothing shows a lack of memory"),
    ],
)
def test_other_deaths_are_not_blamed_on_compatibility(tmp_path, statement, status, words):
    report = run(tmp_path, program(tmp_path / "crash", statement))
    assert (report["status"], report["verdict"], errors(report)) == (status, "unknown", [])
    assert words in report["findings"][0]["summary"]


@pytest.mark.parametrize("status", [0, 1])
def test_a_program_that_probes_with_its_own_handler_is_left_alone(tmp_path, status):
    handler = "sigjmp_buf back; void caught(int number) { siglongjmp(back, 1); }"
    probe = f'signal(SIGILL, caught); if (!sigsetjmp(back, 1)) {{ {XOP} }} else puts("no XOP"); exit({status});'
    result = willrun("run", "--", program(tmp_path / "probe", probe, handler))
    assert result == (status, "no XOP\n", "")


def test_an_observed_crash_takes_priority_over_printed_output(tmp_path):
    liar = program(tmp_path / "crash", 'fputs("Illegal instruction\\n", stderr); *(volatile int *)8 = 1;')
    report = run(tmp_path, liar)
    assert (errors(report), report["crashes"][0]["signal"]) == ([], "SIGSEGV")


def test_a_failing_commands_output_is_explained(tmp_path):
    message = "RuntimeError: CUDA driver version is insufficient for CUDA runtime version"
    noisy = f"import sys\nnoise = 'step ok\\n' * 600_000\nsys.exit(print(noise, {message!r}, noise, sep='\\n') or 1)"
    report = run(tmp_path, sys.executable, "-c", noisy)
    assert (report["status"], errors(report)[0].startswith("driver-")) == (1, True)
    assert willrun("run", "--", sys.executable, "-c", f"print({message!r})").stderr == ""
    assert willrun("run", "--", "sh", "-c", "echo oops >&2; exit 7") == (7, "", "oops\n")


def test_without_tracing_the_binaries_are_read_instead(tmp_path):
    python = environment(tmp_path, XOP, "from ._c import go\ngo(False)")
    report = run(tmp_path, python, "-c", "import fastmath", flags=["--no-trace"])
    finding = report["findings"][0]
    assert (report["status"], report["traced"]) == (132, False)
    assert (finding["cause"], finding["package"], finding["confidence"]) == ("cpu-isa-missing", "fastmath", "likely")
    assert "tracing" in report["skipped"][0]["reason"]


def test_where_tracing_is_forbidden_it_says_so(tmp_path):
    """A process has one tracer, so inside another `willrun run` the kernel really refuses."""
    result = willrun("run", "--output", os.devnull, "--", *RUN, "--", program(tmp_path / "crash", XOP))
    assert result.status == 132
    assert "does not allow tracing" in result.stderr


def test_a_command_runs_on_an_emulated_cpu(tmp_path):
    tool("qemu-x86_64", "qemu-user")
    python = environment(tmp_path, AVX, "from ._c import go\ngo(False)")
    script = write_files(tmp_path, {"train.py": f"#!{python}\nimport os\nimport fastmath\n"}) / "train.py"
    script.chmod(0o755)
    report = run(tmp_path, script, flags=["--cpu", "westmere"])
    (crash,) = report["crashes"]
    assert (report["status"], errors(report)) == (132, ["cpu-isa-missing"])
    assert (crash["features"], crash["function"], crash["package"]) == (["avx"], "kernel", "fastmath")
    assert crash["python_stack"][-1] == {"file": str(script), "line": 3, "function": "<module>"}
    assert willrun("run", "--cpu", "sandybridge", "--", script) == (0, "", "")
    escaped = willrun("run", "--cpu", "westmere", "--", "sh", "-c", script)
    assert (escaped.status, "leave the emulator" in escaped.stderr.replace("\n   ", "")) == (0, True)


def test_bad_usage(tmp_path):
    assert willrun("run").status == 2
    missing = willrun("run", "--", tmp_path / "absent")
    assert (missing.status, missing.stderr.count("\n")) == (127, 1)
    without = willrun("run", "--cpu", "westmere", "--", "/bin/true", env={"PATH": tmp_path})
    assert (without.status, "apt-get install qemu-user" in without.stderr) == (2, True)
    unwritable = willrun("run", "--output", tmp_path / "no" / "r", "--", "touch", tmp_path / "ran")
    assert (unwritable.status, (tmp_path / "ran").exists()) == (2, False)


def test_input_output_and_their_order_pass_through():
    data = bytes(range(256)) * 4096
    done = subprocess.run([*RUN, "--", "cat"], input=data, capture_output=True)
    assert (done.returncode, done.stdout == data, done.stderr) == (0, True, b"")
    both = ["sh", "-c", "for i in 1 2 3; do echo out; echo err >&2; done"]
    assert subprocess.run([*RUN, *both], stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout == b"out\nerr\n" * 3


def test_the_command_inherits_the_same_signals_and_descriptors():
    look = [
        "sh",
        "-c",
        "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; env | grep -v ^PYTHONFAULT | sort",
    ]
    plain = {"PATH": os.environ["PATH"]}
    assert subprocess.check_output([*RUN, *look], env=plain) == subprocess.check_output(look, env=plain)


def test_closing_the_output_pipe_ends_the_command():
    with subprocess.Popen([*RUN, "yes"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, b"")


def test_memory_is_bounded_however_much_is_printed():
    # A child starts with its parent's peak, so a small process does the measuring.
    measure = (
        "import resource, subprocess, sys\nstatus = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)\n"
        "print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"
    )
    noisy = [*RUN, "sh", "-c", "yes cuda error line | head -c 400M; exit 1"]
    status, megabytes = map(int, subprocess.check_output([sys.executable, "-c", measure, *noisy]).split())
    assert status == 1
    assert megabytes < 200


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once(send):
    counting = (
        "import signal, sys, time\nseen = []\nsignal.signal(signal.SIGTERM, lambda *_: seen.append(1))\n"
        "print(flush=True)\nwhile not seen: time.sleep(0.01)\ntime.sleep(0.5)\nsys.exit(10 + len(seen))"
    )
    with subprocess.Popen([*RUN, sys.executable, "-c", counting], stdout=subprocess.PIPE, process_group=0) as process:
        process.stdout.readline()
        send(process.pid, signal.SIGTERM)
        assert process.wait(60) == 11


def test_nothing_outlives_a_supervisor_that_is_killed():
    with subprocess.Popen([*RUN, "sh", "-c", "sleep 300 & echo $!; wait"], stdout=subprocess.PIPE) as process:
        sleeper = int(process.stdout.readline())
        process.kill()
    assert eventually(lambda: not is_running(sleeper))


def test_what_the_command_puts_in_the_background_goes_on_untraced(tmp_path):
    os.mkfifo(tmp_path / "go")
    job = f"(read line < {tmp_path}/go; grep TracerPid /proc/self/status) &"
    with subprocess.Popen([*RUN, "sh", "-c", job], stdout=subprocess.PIPE) as process:
        assert process.wait(60) == 0
        (tmp_path / "go").write_text("\n")
        assert process.stdout.read().split() == [b"TracerPid:", b"0"]


def test_ctrl_z_and_ctrl_c_work_in_a_terminal(tmp_path):
    ask = (
        "import os, time\nprint('tty', *map(os.isatty, (0, 1, 2)))\nprint('got', input().upper())\n"
        "print('got', input().upper())\ntry: time.sleep(300)\nexcept KeyboardInterrupt: raise SystemExit(9)"
    )
    script = write_files(tmp_path, {"ask.py": ask}) / "ask.py"
    terminal, end = pty.openpty()
    # A test run in the background inherits an ignored SIGINT.
    line = ["env", "--default-signal", tool("setsid", "util-linux"), "--ctty", tool("bash"), "--norc", "-i"]
    shell = subprocess.Popen(line, stdin=end, stdout=end, stderr=end, env={**os.environ, "HISTFILE": os.devnull})

    def answer(typed, expected):
        os.write(terminal, typed.encode())
        seen = b""
        while expected.encode() not in seen:
            assert select.select([terminal], [], [], 60)[0], seen
            seen += os.read(terminal, 4096)

    try:
        answer(f"{' '.join(RUN)} {sys.executable} {script}\n", "tty True True True")
        answer("one\n", "got ONE")
        answer("\x1a", "Stopped")
        answer("fg; echo status=$?\n", "ask.py")
        answer("two\n", "got TWO")
        time.sleep(0.3)
        answer("\x03", "status=9")
    finally:
        shell.kill()
        shell.wait()
        os.close(terminal)
        os.close(end)


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [('echo "$1" >&2; exit 5\n', 5, "given"), ("#!/no/such -u\n", 127, "its interpreter '/no/such' is not")],
)
def test_scripts_start_as_in_a_shell(tmp_path, text, status, words):
    script = tmp_path / "script"
    script.write_text(text)
    script.chmod(0o755)
    result = willrun("run", "--", script, "given")
    assert result.status == status
    assert words in result.stderr


def test_shared_anonymous_memory_is_not_taken_for_a_file():
    assert procfs.locate([procfs.Mapping(0, 4096, 0, "/dev/zero")], 8) == (None, None)


@pytest.mark.parametrize("closed", [">&-", "2>&-"])
def test_a_closed_stream_leaves_the_status_alone(tmp_path, closed):
    crashing = program(tmp_path / "crash", XOP)
    assert subprocess.run(["sh", "-c", f'"$@" {closed}', "sh", *RUN, crashing], capture_output=True).returncode == 132


@pytest.mark.parametrize("command", ["echo hi", "yes", "echo hi; sleep 0.2; echo again"])
def test_output_that_cannot_be_written_fails_the_run(command):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*RUN, "--", "sh", "-c", command], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "standard output: No space left on device" in done.stderr) == (1, True)


def test_errors_that_cannot_be_written_fail_the_run_and_do_not_stop_the_job():
    with open("/dev/full", "w") as full:
        words = [*RUN, "--", "sh", "-c", "echo a >&2; sleep 0.2; echo b >&2; echo result"]
        done = subprocess.run(words, stdout=subprocess.PIPE, stderr=full, text=True)
    assert (done.returncode, done.stdout) == (1, "result\n")


@pytest.mark.parametrize("cpu", ["westmere", "haswell", "zen2"])
def test_the_guest_reads_the_named_cpu_in_cpuinfo(cpu):
    tool("qemu-x86_64")
    code = """if True:
        import os, subprocess, archspec.cpu.detect as detect
        flags = detect.detected_info().features
        print(detect.detected_info().vendor, "avx2" in flags, "sse4_2" in flags)
        pids = {str(os.getpid()), str(subprocess.Popen(["true"]).pid)}
        print("usr" in os.listdir("/"), pids <= set(os.listdir("/proc")), os.path.realpath("/usr"))
    """
    said = willrun("run", "--cpu", cpu, "--", sys.executable, "-c", code).stdout.split()
    vendor = "AuthenticAMD" if cpu == "zen2" else "GenuineIntel"
    assert said == [vendor, str(cpu != "westmere"), "True", "True", "True", "/usr"]
