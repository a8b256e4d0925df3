"""Weighs the evidence for each feature that a binary contains. docs/cpu-analysis.md explains the method."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from willrun._binary.image import Code
from willrun._binary.isa.declared import declared_needs
from willrun._binary.isa.decoder import NEW_VECTOR, OLD_VECTOR, SELF_GUARDED, Decoder, Instruction
from willrun._binary.isa.dispatch import chosen_by_imports, has_sibling, may_test_cpu
from willrun._binary.isa.modules import ModuleCode, module_code
from willrun._binary.isa.program import Program
from willrun._binary.isa.sample import (
    SEARCHED_WHOLE,
    Sampled,
    any_may_use,
    compiled_for,
    follow_leads,
    has_unlisted_code,
    sampled_functions,
    spread,
    take_sample,
)
from willrun._binary.isa.walk import Sighting, Walk, bits
from willrun._model.findings import Confidence
from willrun._model.needs import Basis, CpuNeed, CpuNeeds

_TRIAL, _SAMPLE, _FEWEST_FOR_A_SAMPLE = 200, 1000, 100
_PLAIN_INITIALIZERS, _SUSPECT_INITIALIZERS = 16, 128
_SHORT_WALK, _LONG_WALK = 2000, 24_000
_HUGE = 8 * _SHORT_WALK
"""Bytes of one function."""
_FULL_SURVEY, _SURVEY_DEPTH = 1_000_000, 2
_LOAD_DEPTH, _INTERFACE_DEPTH = 8, 3
_INTERFACE_SAMPLE = 96
_SMALL_INTERFACE = 24
"""With so few functions, each is likely to be used."""
_MAX_SYMBOLS = 20_000
"""In a library that exports more, a sample of the interface shows no more than one of all functions."""
_FEWEST_USERS = 4
_FEW_FUNCTIONS = 2000
_QUESTION = re.compile(r"(?i)(?<![a-z])(?:has|have|can)_|support|availab")


def analyse(code: Code, decoder: Decoder, present: Collection[str] = ()) -> CpuNeeds:
    """Features in `present` are of no interest, which saves most of the work on a recent CPU."""
    wanted = sum(decoder.mask(feature) for feature in decoder.features if feature not in present)
    return _Analysis(Program(code, decoder), wanted).run()


class _Analysis:
    def __init__(self, program: Program, wanted: int) -> None:
        self._program = program
        self._wanted = wanted
        self._contained = 0
        self._found: dict[int, tuple[Basis, Confidence, Sighting]] = {}

    @cached_property
    def _module(self) -> ModuleCode:
        return module_code(self._program)

    @cached_property
    def _offered(self) -> Sequence[int]:
        module = self._module
        if module.methods:
            return [at for at in module.methods if at not in self._variant_methods]
        return [at for at in self._program.code.interface() if at not in module.on_import]

    @cached_property
    def _variant_methods(self) -> set[int]:
        """Methods such as `sum_avx2` beside `sum`, between which Python code chooses."""
        methods = self._module.methods
        return {at for at, name in methods.items() if has_sibling(self._program, name, methods)}

    @property
    def _open(self) -> int:
        """The wanted features that are contained and not yet shown to be required."""
        return self._contained & self._wanted & ~sum(self._found)

    def run(self) -> CpuNeeds:
        program = self._program
        leads = self._note(follow_leads(program, self._wanted))
        if has_unlisted_code(program):
            self._contained |= Walk(
                program, spread(self._offered, _INTERFACE_SAMPLE), _LONG_WALK, _INTERFACE_DEPTH
            ).contained
        if self._open or program.size > SEARCHED_WHOLE or has_unlisted_code(program):
            self._walk_load()
        if self._open:
            if not may_test_cpu(program):
                self._take_undispatched(leads + self._note(take_sample(program, _SAMPLE // 4)))
            elif program.code.function_count() >= _FEWEST_FOR_A_SAMPLE:
                self._take_compiled()
        if self._open and program.code.symbol_count() <= _MAX_SYMBOLS:
            self._walk_interface()
        return self._result()

    def _note(self, sample: list[Sampled]) -> list[Sampled]:
        for function in sample:
            self._contained |= function.scan.features
        return sample

    def _with_leads(self, functions: Iterable[int]) -> list[int]:
        code, leads = self._program.code, self._program.decoder.leads(self._wanted)
        extents = ((at, code.extent(at)) for at in functions)
        bodies = ((at, code.read(at, min(extent[1] - at, 4096))) for at, extent in extents if extent)
        return [at for at, body in bodies if any(next(lead(body), None) is not None for lead in leads)]

    def _walk_load(self) -> None:
        program = self._program
        initializers = list(dict.fromkeys(program.code.initializers()))
        suspect = self._with_leads(spread(initializers, 4 * _SUSPECT_INITIALIZERS))
        if len(suspect) < _SUSPECT_INITIALIZERS // 4 and len(initializers) > 4 * _SUSPECT_INITIALIZERS:
            suspect = self._with_leads(initializers)
        if atomics := self._wanted & program.decoder.self_guarded:
            # Any C++ source that is built for a newer level has them, often only in what its initializer calls.
            survey = Walk(program, initializers, _FULL_SURVEY if self._open & atomics else _LONG_WALK, _SURVEY_DEPTH)
            leading = survey.leading_to(atomics)
            suspect = [at for at in initializers if at in leading] + suspect
        roots = [
            *spread(suspect, _SUSPECT_INITIALIZERS),
            *self._module.on_import,
            *spread(initializers, _PLAIN_INITIALIZERS),
        ]
        # A build for the newest tier shows itself all over, so only older features are worth a long search.
        long = self._open & ~program.decoder.tiers[0] or (suspect and self._open) or program.size <= SEARCHED_WHOLE
        if not long:  # One huge function, as Cython writes them, would use up a short walk.
            bodies = ((at, program.body(at)) for at in roots)
            roots = [at for at, body in bodies if len(body) < _HUGE or program.decoder.may_use(body, self._wanted)]
        walk = Walk(program, roots, _LONG_WALK if long else _SHORT_WALK, _LOAD_DEPTH)
        self._contained |= walk.contained
        # Whether the newer encoding is assumed decides how a sample is read, even where the CPU has it.
        for feature, sighting in walk.sightings(roots, self._open and self._open | program.decoder.encoding).items():
            self._found[feature] = ("load", "certain" if sighting.certain else "likely", sighting)

    def _take(self, feature: int, basis: Basis, function: int) -> None:
        shown = next((i for i in self._program.instructions(function) if i.features & feature), None)
        if shown is not None:
            self._found.setdefault(feature, (basis, "likely", Sighting(function, shown, certain=False)))

    def _take_compiled(self) -> None:
        program, proven = self._program, sum(self._found)
        if not any_may_use(program, sampled_functions(program, _TRIAL), self._open):
            return
        if not sum(compiled_for(program, self._note(take_sample(program, _TRIAL)), proven, trial=True)) & self._open:
            return
        sample = self._note(take_sample(program, _SAMPLE))
        if sum(compiled_for(program, sample, proven)) & self._open:  # Only now are names worth reading.
            ordinary = self._without_variants(function.address for function in sample)
            sample = [function for function in sample if function.address in ordinary]
            for feature, function in compiled_for(program, sample, proven).items():
                # A small library with resolvers, such as libatomic, has both versions of each atomic side by side.
                paired = feature == program.decoder.self_guarded and program.size <= SEARCHED_WHOLE
                if not (paired and program.code.has_resolvers()):
                    self._take(feature, "compiled", function)

    def _without_variants(self, functions: Iterable[int]) -> set[int]:
        ordinary = set(functions)
        names = self._program.code.names(ordinary)
        return ordinary - {at for at, name in names.items() if self._program.decoder.variant_words.search(name.lower())}

    def _take_undispatched(self, sample: Sequence[Sampled]) -> None:
        """The file cannot test the CPU, but another can, and then answer it or call a function named for a CPU."""
        code = self._program.code
        chosen = chosen_by_imports(self._program, self._open)
        if self._variant_methods:
            chosen |= Walk(self._program, sorted(self._variant_methods), _LONG_WALK, _INTERFACE_DEPTH).leading_to(
                self._open
            )
        users = [
            function for function in sample if function.scan.features & self._open and function.address not in chosen
        ]
        everything = sampled_functions(self._program, _FEW_FUNCTIONS)
        names = code.names({*everything, *(function.address for function in users)})
        kernels = {at: names[at] for at in (function.address for function in users) if at in names}
        versions = (at for at, name in kernels.items() if has_sibling(self._program, name, names))
        if len(list(islice(versions, _FEWEST_USERS))) == _FEWEST_USERS:
            # In a library of kernels, one that is named for a CPU is a version even if its fallback was inlined.
            ordinary = self._without_variants(function.address for function in users)
            users = [function for function in users if function.address in ordinary]
        for function in sorted(users, key=lambda function: function.address not in names):
            wanted = function.scan.features & self._open
            if wanted and not has_sibling(self._program, names.get(function.address, ""), names):
                for feature in bits(wanted):
                    self._take(feature, "undispatched", function.address)

    def _walk_interface(self) -> None:
        program, offered = self._program, self._offered
        names = program.code.names(spread(offered, _INTERFACE_SAMPLE)).values()
        if any(_QUESTION.search(name) and program.decoder.variant_words.search(name.lower()) for name in names):
            return  # It offers a test such as `has_avx512`, so the choice is its caller's.
        roots = sorted(self._without_variants(spread(offered, _INTERFACE_SAMPLE)))
        wanted, fewest, depth = self._open, 1, _INTERFACE_DEPTH
        if len(offered) > _SMALL_INTERFACE:  # Only what most of the functions that do vector work have in common.
            if not any_may_use(program, roots, wanted):
                return
            scans = {root: program.decoder.scan(program.body(root, 2048), root).features for root in roots}
            vector = [features for features in scans.values() if features & (OLD_VECTOR | NEW_VECTOR)]
            wanted = sum(bit for bit in bits(wanted) if 2 * sum(1 for mask in vector if mask & bit) > len(vector))
            roots, fewest, depth = [root for root, features in scans.items() if features & wanted], _FEWEST_USERS, 0
        walk = Walk(program, roots, _LONG_WALK, depth)
        seen: dict[int, list[Sighting]] = {}
        for root in sorted(set(roots) - walk.called()):
            for feature, sighting in walk.sightings([root], wanted).items():
                seen.setdefault(feature, []).append(sighting)
        for feature, sightings in seen.items():
            if len(sightings) >= fewest:
                self._found[feature] = ("interface", "likely", sightings[0])

    def _result(self) -> CpuNeeds:
        program = self._program
        required = {mask: found for mask, found in self._found.items() if mask & self._wanted}
        names = program.code.names({found[2].function for found in required.values()}) if required else {}
        needs = {need.feature: need for need in declared_needs(program.code)}
        for mask, (basis, confidence, sighting) in required.items():
            (feature,) = program.decoder.names(mask)
            need = needs.get(feature) or CpuNeed(feature=feature, basis=basis, confidence=confidence)
            needs[feature] = replace(
                need,
                instruction=self._show(sighting.instruction),
                address=sighting.instruction.address,
                function=names.get(sighting.function),
            )
        optional = self._open | (program.decoder.self_guarded & self._wanted if self._contained & SELF_GUARDED else 0)
        return CpuNeeds(
            requires=tuple(needs[feature] for feature in program.decoder.features if feature in needs),
            optional=tuple(feature for feature in program.decoder.names(optional) if feature not in needs),
        )

    def _show(self, instruction: Instruction) -> str:
        return "".join(self._program.text(instruction.address, instruction.address + instruction.size))
