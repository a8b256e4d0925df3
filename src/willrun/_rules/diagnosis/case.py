"""What a diagnosis starts from, and what each line of reasoning ends in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from willrun._knowledge.frameworks import OTHER, Framework, framework_of
from willrun._logs.log import Log
from willrun._logs.symptoms import Symptom
from willrun._model.environment import Package
from willrun._model.findings import Confidence, Finding, Fix, Severity
from willrun._model.logs import LogFacts, Mention
from willrun._model.machine import Machine
from willrun._model.usage import RuleContext
from willrun._model.versions import numbers
from willrun._rules.wording import is_symptom

Key = TypeVar("Key")


@dataclass(frozen=True)
class Case:
    log: Log
    facts: LogFacts
    symptoms: Sequence[Symptom]

    @property
    def machine(self) -> Machine:
        return self.facts.machine

    @cached_property
    def context(self) -> RuleContext:
        return RuleContext(machine=self.machine, manager="conda" if self.shows_path("conda") else "pip")

    @cached_property
    def suspect(self) -> Mention | None:
        """The framework that the text is most about."""
        return next((p for p in self.facts.packages if framework_of(p.name) is not OTHER), None)

    @property
    def framework(self) -> Framework:
        return framework_of(self.suspect.name if self.suspect else None)

    @property
    def package(self) -> Package | None:
        return as_package(self.suspect)

    @property
    def name(self) -> str:
        return self.package.label if self.package else "The program"

    @property
    def toolkit(self) -> tuple[int, ...]:
        return numbers(self.machine.toolkits[0].version)[:2] if self.machine.toolkits else ()

    @property
    def runtime(self) -> tuple[int, ...]:
        """The CUDA version of the failing code. A wheel brings its own, whatever toolkit is installed."""
        own = numbers((self.suspect and self.suspect.cuda) or "")
        return (own or numbers(self.facts.runtime or "") or self.toolkit)[:2]

    def lacks(self, feature: str) -> bool | None:
        """Whether the CPU lacks a feature, by its model or by what the text says. None if neither tells."""
        if (features := self.machine.cpu.features) is not None:
            return feature not in features
        return True if feature in self.facts.cpu_lacks else False if feature in self.facts.cpu_has else None

    def mention(self, name: str) -> Mention | None:
        return next((package for package in self.facts.packages if package.name == name), None)

    def has(self, *kinds: str) -> bool:
        return any(symptom.kind in kinds for symptom in self.symptoms)

    def near(self, symptom: Symptom, before: int = 3, after: int = 3) -> str:
        """The text around a symptom, in lower case."""
        lines = (*self.log.around(symptom.lines[0], before, after), *symptom.lines)
        return "\n".join(line.text[:4000] for line in dict.fromkeys(lines)).lower()

    def shows_path(self, word: str) -> bool:
        return any(word in line.text for symptom in self.symptoms[:20] for line in symptom.lines)


@dataclass(frozen=True)
class Claim:
    """A cause that some symptoms point to."""

    cause: str
    summary: str
    symptoms: Sequence[Symptom]
    fixes: Sequence[Fix] = ()
    reasons: Sequence[str] = ()
    confidence: Confidence = "certain"
    severity: Severity = "error"
    used: Sequence[str] = ()
    """The facts that it rests on, named as in `LogFacts.sources`."""
    package: Package | None = None
    file: str | None = None
    weak: bool = False
    """Whether any other cause would explain the symptoms better."""


Reasoner = Callable[[Sequence[Symptom], Case], Iterable[Claim]]


def as_package(mention: Mention | None) -> Package | None:
    return Package(name=mention.name, version=mention.version, location="") if mention else None


def adopt(finding: Finding, symptoms: Sequence[Symptom], case: Case, *used: str) -> Claim:
    """A finding of `check`'s rules, which the symptoms bear out. It has no need to say what one would see."""
    reasons = [line for line in finding.evidence if not is_symptom(line)]
    return Claim(finding.cause, finding.summary, symptoms, finding.fixes, reasons, used=used, package=case.package)


def value(symptoms: Iterable[Symptom], name: str) -> str:
    """The first that any of them gives."""
    return next((symptom[name] for symptom in symptoms if symptom[name]), "")


def grouped(symptoms: Iterable[Symptom], key: Callable[[Symptom], Key]) -> dict[Key, list[Symptom]]:
    groups: dict[Key, list[Symptom]] = {}
    for symptom in symptoms:
        groups.setdefault(key(symptom), []).append(symptom)
    return groups


def settle(what: str, command: str = "willrun check") -> Fix:
    return Fix(summary=f"To see {what}, run this on that machine.", command=command)
