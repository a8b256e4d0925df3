"""`out-of-memory`, `import-failed`, `unexplained-crash` and `not-compatibility`."""

from dataclasses import replace

from willrun._knowledge.cpus.features import feature_label
from willrun._knowledge.packages.modules import package_of
from willrun._model import causes
from willrun._model.crashes import Crash, signal_name
from willrun._model.environment import Package
from willrun._model.findings import Finding, Fix
from willrun._model.steps import Install, Installer, Pipeline, Run
from willrun._model.usage import FileRef, Use
from willrun._rules.installing import ask_fix, variable_fix
from willrun._rules.wording import finding, listing

_LESS_MEMORY = Fix("Use smaller batches, fewer workers or a smaller model, or raise the job's or container's limit.")
_SHORTAGES: dict[str, tuple[str, tuple[Fix, ...]]] = {
    "allocation failed": ("{} ran out of memory. That is not a compatibility problem.", (_LESS_MEMORY,)),
    "allocation retried": ("{} failed to allocate memory, and tried another way.", (_LESS_MEMORY,)),
    "killed by the kernel": ("{} ran out of memory, and was killed by the kernel.", (_LESS_MEMORY,)),
    "killed": (
        "{} was killed from outside, most often for using too much memory.",
        (_LESS_MEMORY, ask_fix("whether the kernel did it", Pipeline("sudo dmesg | grep -i 'killed process'"))),
    ),
    "shared memory": (
        "{} ran out of shared memory for its workers. A container gets only 64 MB of it unless told otherwise.",
        (Fix("Give /dev/shm more room (Docker: --shm-size=8g or --ipc=host), or use fewer workers."),),
    ),
    "GPU library": (
        "{} could not start cuDNN or cuBLAS. Most often the GPU's memory is already taken.",
        (
            Fix("Stop other processes on the GPU, or use smaller batches.", (Run(("nvidia-smi",)),)),
            variable_fix(
                "Stop TensorFlow from taking all of the GPU's memory at once.", TF_FORCE_GPU_ALLOW_GROWTH="true"
            ),
            ask_fix("whether the CUDA libraries are at fault instead"),
        ),
    ),
}
_ORDINARY = {
    "cpu": "A notice that the build could be faster on this CPU is harmless",
    "optional": "A warning about an optional part is harmless unless you use that part",
    "noise": "This warning is harmless",
    "kernel": "A GPU kernel failed on its data, as with an index out of range",
    "argument": "A call was given arguments that it does not accept",
    "name": "The program's own code asks a module for a name that it does not have. Check the spelling, and that no "
    "file of yours has that module's name",
    "network": "The installer could not reach its index, so check the network, the proxy and the certificates",
    "display": "Qt has no display to open a window on. Without one, set QT_QPA_PLATFORM=offscreen",
    "script": "Windows was asked to start a script or other data",
}
_UNCLEAR = {
    "unclear": (
        'CUDA\'s "invalid argument" can be a bug in the call, or a driver that does not suit the toolkit or the card.',
        ask_fix("whether the driver suits them"),
    ),
    "build": (
        "A build failed, and the text does not show why.",
        Fix("Explain the whole output of the installer, with -v. The reason is further up."),
    ),
    "call": (
        "A call into cuBLAS or cuDNN failed. That can be bad data, too little memory, or a CUDA older than the card.",
        ask_fix("whether the build suits the card"),
    ),
}
_SIGNALS = {
    "SIGSEGV": "a segmentation fault",
    "SIGBUS": "a bus error",
    "SIGFPE": "an arithmetic fault, such as an integer division by zero",
    "SIGABRT": "an abort",
    "SIGTRAP": "a breakpoint",
}


def judge_out_of_memory(shortage: str, use: Use, name: str = "The program") -> Finding:
    """A lack of memory. `shortage` says how it showed."""
    summary, fixes = _SHORTAGES[shortage]
    facts = ["It got SIGKILL, and the kernel counted an out-of-memory kill while it ran."]
    is_counted = shortage == "killed by the kernel"
    return finding(causes.OUT_OF_MEMORY, use, summary.format(name), facts if is_counted else (), fixes)


def judge_ordinary(about: str) -> Finding:
    """A message that people take for a compatibility problem, and that is none."""
    summary = f"{_ORDINARY[about]}. It is not a compatibility problem."
    return finding(causes.NOT_COMPATIBILITY, Use.unknown(), summary, severity="note", confidence="likely")


def judge_unclear(about: str) -> Finding:
    """A message that may or may not be a compatibility problem."""
    summary, fix = _UNCLEAR[about]
    return finding(causes.UNEXPLAINED_CRASH, Use.unknown(), summary, (), [fix], severity="note", confidence="possible")


def judge_hiding_file(module: str, *, is_known: bool) -> Finding:
    """A file of the user's that is imported half-way. If the name `is_known` as a module's, it hides that."""
    summary = f"A file of yours, {module}.py, is imported in place of the real {module}. Rename it."
    if not is_known:
        summary = (
            f"Your own {module}.py is imported before it is complete. Either two of your files import each other, "
        )
        summary += f"or it hides an installed {module}: then rename it."
    return finding(causes.NOT_COMPATIBILITY, Use.unknown(), summary, severity="note", confidence="likely")


def judge_own_module(module: str) -> Finding:
    """A module that the user's own code imports and never installed."""
    fixes = []
    if known := package_of(module):
        summary = f"{module} is not installed for the Python that ran. `python -m pip install {known}` installs it"
        fixes = [Fix(f"Install {known}.", (Install(Installer("pip", "python"), (known,)),), (known,))]
    else:
        summary = f"{module} is not installed for the Python that ran, or is not on its path"
    summary += ". If your own code imports it, that is no compatibility problem."
    summary += " If it is installed, --python finds why Python does not see it."
    return finding(causes.NOT_COMPATIBILITY, Use.unknown(), summary, (), fixes, severity="note", confidence="likely")


def judge_failed_import(module: str, package: Package | None, error: str, python: str) -> Finding:
    """A real import that failed for a reason that no other rule knows."""
    use = replace(Use.unknown(), file=FileRef("", "", package))
    fix = Fix("Run the import yourself to see the whole error.", (Run((python, "-c", f"import {module}")),))
    summary = f"{package.label if package else module} cannot be imported: {error}"
    later = [Fix(f"Upgrade {package.name}, if a later release mends that.")] if package else []
    return finding(causes.IMPORT_FAILED, use, summary, fixes=[fix, *later], severity="error")


def judge_unseen_crash(*, in_notebook: bool) -> Finding:
    """A crash that a log mentions, and says no more about."""
    if in_notebook:
        summary = "The kernel died, and the text does not say how."
        fix = Fix(
            "Install willrun's kernel and choose it in the notebook. If it dies too, the next cell shows why.",
            (Run(("willrun", "jupyter", "install")),),
        )
    else:
        summary = "The program crashed on a bad memory access. Nothing in the text ties that to compatibility."
        fix = Fix("Start the program again as `willrun run -- COMMAND`, which shows where it crashes.")
    return finding(causes.UNEXPLAINED_CRASH, Use.unknown(), summary, (), [fix], severity="note")


def judge_signal(crash: Crash, use: Use, name: str, *, emulated: bool) -> Finding:
    """A crash that no missing CPU feature explains."""
    death, signal = crash.death, signal_name(crash.death.signal)
    understood = crash.trap or (death.origin in ("self", "other") and signal != "SIGABRT")
    cause = causes.NOT_COMPATIBILITY if understood else causes.UNEXPLAINED_CRASH
    return finding(cause, use, f"{name} {_how_it_ended(crash, signal, emulated)}", severity="note")


def _how_it_ended(crash: Crash, signal: str, emulated: bool) -> str:
    death = crash.death
    if signal == "SIGKILL":
        return "was killed (SIGKILL). Nothing shows a lack of memory; a scheduler's limit or a user may have ended it."
    if death.origin == "other" or (death.origin == "self" and signal != "SIGABRT"):
        sender = "another process" if death.origin == "other" else "itself"
        return f"died of {signal}, sent by {sender}. It was not a fault."
    if crash.trap:
        return f"stopped itself with a trap ({signal}), as when a check fails. It is a bug, not a missing CPU feature."
    if signal == "SIGILL" and crash.features and emulated:
        features = listing(map(feature_label, crash.features))
        return f"ran an instruction that this CPU has and qemu does not ({features})."
    if signal == "SIGILL":
        return "ran bytes that no known CPU feature accounts for (SIGILL). That suggests a damaged file or a wild jump."
    if signal == "SIGBUS" and death.data_file:
        return f"died of a bus error in {death.data_file}: that file is cut short, or its disk is full."
    meaning = _SIGNALS.get(signal, "a signal")
    return f"died of {meaning} ({signal}). Nothing in the crash points to a compatibility problem."
