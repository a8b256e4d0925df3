"""Runs a page's examples, each by its language, and parses the command lines that it quotes."""

import json
import re
import shlex
import subprocess
import sys
import tomllib

import click

from tests.support import cli as running
from tests.support.schemas import FORMATS, violations
from willrun._cli.commands import cli
from willrun._model.causes import BY_ID

RUNNABLE = ("sh", "console", "python", "pycon", "diff", "toml")
LANGUAGES = (*RUNNABLE, "json", "text")
_END = "\x1e"
# At the start, in a pipeline, or after `uvx`, `pipx` or `RUN`.
_COMMAND = re.compile(r"(?:^!?|[|;&] |\b(?:uvx|pipx run|uv run|RUN)\b.*? )willrun((?: .*)?)$")
_PLACEHOLDER = re.compile(r"\[[A-Z].*\]|\.\.\.")


def matches(shown, real):
    """Whether output is as shown. `...` stands for any text, and lines may be wrapped elsewhere."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(".*?".join(parts), " ".join(real.split())) is not None


def steps(example):
    """Each command of a shell example, with the output that is shown for it, if any is meant to be."""
    text = example.text.replace("\\\n", " ")
    if example.language != "console":
        return [(line, None) for line in text.splitlines() if line.strip() and not line.startswith("#")]
    before, *pieces = re.split(r"(?m)^\$ ", text)
    assert not before, "a console example starts with `$ `"
    return [piece.partition("\n")[::2] for piece in pieces]


def parse_command(line):
    """Put the willrun command in a line of shell, if it has one, to the real parser. Return whether it has."""
    found = _COMMAND.search(line.partition(" # ")[0])
    if not found:
        return False
    words = shlex.split(re.split(r" [|>&;]| 2>", found[1].removesuffix('"' * (found[1].count('"') % 2)))[0])
    words = [word for word in words if not _PLACEHOLDER.fullmatch(word)]
    for name in cli.commands if words[:1] == ["COMMAND"] else [None]:
        _parse(cli, [name, *words[1:]] if name else words)
    return True


def _parse(command, words):
    asks_for_help = {"-h", "--help", "--version"} & set(words)
    try:
        context = command.make_context("willrun", [word for word in words if word not in asks_for_help])
    except click.MissingParameter:  # Prose may name a command without its arguments.
        return
    except click.BadParameter as error:  # Or give a flag's placeholder for its value.
        if error.param.metavar not in words:
            raise
        return
    assert context.params.get("cause") in (None, "ID", *sorted(BY_ID))
    if isinstance(command, click.Group) and (rest := [*context._protected_args, *context.args]):
        _, subcommand, rest = command.resolve_command(context, rest)
        _parse(subcommand, rest)


def check_without_running(example):
    assert example.language in LANGUAGES, f"the language must be one of {', '.join(LANGUAGES)}"
    if example.language in ("sh", "console", "text"):
        for command, _ in steps(example):
            parse_command(command)
    elif example.language == "python":
        compile(example.text, "example", "exec")
    elif example.language == "toml":
        tomllib.loads(example.text)
    elif example.language == "json" and "schema" in (data := json.loads(example.text)):
        found = [violations(data, format) for format in FORMATS]
        assert not all(found), min(found, key=len)


def run_example(example, folder, variables):
    def start(*command, **more):
        done = subprocess.run(
            command, cwd=folder, env=variables, input="", text=True, timeout=300, **more,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        return done.returncode, done.stdout

    if example.language in ("sh", "console"):
        _run_shell(steps(example), start)
    elif example.language == "diff":
        _apply(example.text, folder)
    elif example.language == "toml":
        if "willrun" in tomllib.loads(example.text).get("tool", {}):
            (folder / "example.toml").write_text(example.text)
            status, output = start("willrun", "check", "--config", "example.toml")
            assert status in (0, 1, 3), output
    else:
        (folder / "example").write_text(example.text)
        doctest = ("-m", "doctest", "-oELLIPSIS", "-oNORMALIZE_WHITESPACE") * (example.language == "pycon")
        status, output = start(sys.executable, *doctest, "example")
        assert status == 0, output


def _run_shell(commands, start):
    script = "".join(f"{command}\nprintf '{_END}%s{_END}' $?\n" for command, _ in commands)
    pieces = start("bash", "-c", script)[1].split(_END)
    assert len(pieces) == 2 * len(commands) + 1, f"the shell stopped early: {pieces[-1]}"
    for (command, shown), output, status in zip(commands, pieces[::2], pieces[1::2], strict=False):
        # Every verdict is a result, and `run` passes on its command's death by SIGILL.
        fine = (0, 1, 3, 132) if parse_command(command) else (0,)
        assert int(status) in fine, f"`{command}` ended with {status}:\n{output}"
        running.require_no_bug(output, ())
        assert shown is None or matches(shown, output), f"`{command}` really prints:\n{output}"


def _apply(diff, folder):
    """A diff without line numbers: `+++ PATH`, then hunks apart by `@@`. A file that is not there is created."""
    for part in re.split(r"(?m)^\+\+\+ ", diff)[1:]:
        name, _, body = part.partition("\n")
        path = folder / name
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        for hunk in re.split(r"(?m)^@@.*\n", body):
            old, new = ("".join(f"{line[1:]}\n" for line in hunk.splitlines() if line[:1] != sign) for sign in "+-")
            assert not old or text.count(old) == 1, f"{name} must have these lines once:\n{old}"
            text = text.replace(old, new) if old else text + new
        path.write_text(text, encoding="utf-8")
