"""The control flow of one function, and which of its blocks run whatever the CPU has."""

import re
from functools import cached_property
from itertools import pairwise

from willrun._binary.isa import thresholds
from willrun._binary.isa.decoder import ASKS_CPU, BranchContext, Flow, Instruction
from willrun._binary.isa.program import Program

_NEVER_RETURNS = re.compile(
    r"abort|_?exit|__stack_chk_fail|__assert_fail|_Unwind_Resume|__cxa_(?:re)?throw\w*|_ZSt\d+(?:__throw_|terminate)\w+"
)


class FlowGraph:
    """Blocks by number, in address order. The number after the last stands for leaving the function."""

    def __init__(self, program: Program, address: int) -> None:
        self._program = program
        instructions = program.instructions(address)
        index_at = {instruction.address: index for index, instruction in enumerate(instructions)}
        leaders, fatal = {0, len(instructions)}, set()
        for index, instruction in enumerate(instructions):
            if instruction.flow is Flow.CALL:
                if not _NEVER_RETURNS.fullmatch(self._import_called(instruction) or ""):
                    continue
                fatal.add(instruction.address)
            if instruction.flow is not Flow.NEXT:
                leaders.add(index + 1)
                if instruction.target in index_at and not instruction.through_pointer:
                    leaders.add(index_at[instruction.target])
        self.blocks = [instructions[start:end] for start, end in pairwise(sorted(leaders))]
        self._exit = len(self.blocks)
        self._number = {block[0].address: number for number, block in enumerate(self.blocks)}
        self._successors = [
            [] if block[-1].address in fatal else self._follow(number) for number, block in enumerate(self.blocks)
        ]
        self._asks_cpu = any(instruction.features & ASKS_CPU for instruction in instructions)

    def callee(self, instruction: Instruction) -> int | str | None:
        """The function or import to which an instruction hands control."""
        if instruction.target is None or (instruction.flow is not Flow.CALL and instruction.target in self._number):
            return None
        return self._program.destination(instruction.target, instruction.through_pointer)

    def _import_called(self, instruction: Instruction) -> str | None:
        found = self.callee(instruction)
        return found if isinstance(found, str) else None

    def _follow(self, number: int) -> list[int]:
        last = self.blocks[number][-1]
        taken = self._exit if last.target is None or last.through_pointer else self._number.get(last.target, self._exit)
        if last.flow is Flow.BRANCH:
            return [number + 1, taken]
        if last.flow in (Flow.JUMP, Flow.RETURN):
            return [taken]
        # Nothing follows a call that ends the function, so it does not return.
        return [] if last.flow is Flow.TRAP or (last.flow is Flow.CALL and number + 1 == self._exit) else [number + 1]

    @cached_property
    def _joins(self) -> dict[int, int]:
        """Each block's immediate post-dominator, by Cooper, Harvey and Kennedy's method. Fatal paths do not count."""
        predecessors: list[list[int]] = [[] for _ in range(self._exit + 1)]
        for number, successors in enumerate(self._successors):
            for successor in successors:
                predecessors[successor].append(number)
        rank: dict[int, int] = {}
        seen, stack = {self._exit}, [(self._exit, iter(predecessors[self._exit]))]
        while stack:
            node = next((node for node in stack[-1][1] if node not in seen), None)
            if node is None:
                rank[stack.pop()[0]] = len(rank)
            else:
                seen.add(node)
                stack.append((node, iter(predecessors[node])))
        joins, changed = {self._exit: self._exit}, True
        steps = thresholds.JOIN_STEPS_PER_BLOCK * (self._exit + thresholds.JOIN_SPARE_BLOCKS)
        while changed:
            changed = False
            for node in list(rank)[-2::-1]:
                join, *others = [successor for successor in self._successors[node] if successor in joins]
                for other in others:
                    while join != other:
                        steps -= 1
                        if rank[join] < rank[other]:
                            join = joins[join]
                        else:
                            other = joins[other]
                if (steps := steps - 1) < 0:
                    return {self._exit: self._exit}
                if joins.get(node) != join:
                    joins[node], changed = join, True
        return joins

    def _onward(self, number: int) -> list[int]:
        """The block that must follow."""
        if number in self._joins:
            return [self._joins[number]]
        return self._successors[number] if len(self._successors[number]) == 1 else []

    def _is_ordinary(self, number: int) -> bool:
        block = self.blocks[number]
        if self._asks_cpu:
            return False
        if any(self._last_import(arm) == "__cxa_guard_acquire" for arm in self._successors[number]):
            return True
        text = self._program.text(block[-thresholds.BRANCH_LOOK_BACK :][0].address, block[-1].address + block[-1].size)
        context = BranchContext(
            callee=self._last_import(number),
            loops=self._successors[number][-1] <= number or number in self._loop_heads,
            skips_loop=number == 0 and not self._loop_heads.isdisjoint((1, 2)),
            uses_python=self._uses_python,
        )
        if not self._program.decoder.is_ordinary_test(text, context):
            return False
        callee = self._last_callee(number)
        # In a Python module, an error from the function that asks the CPU ends the import: it chooses no other code.
        return self._uses_python or not (isinstance(callee, int) and self._program.asks_cpu(callee))

    @cached_property
    def _loop_heads(self) -> set[int]:
        return {to for number, successors in enumerate(self._successors) for to in successors if to <= number}

    @cached_property
    def _uses_python(self) -> bool:
        return self._program.calls_import(self.blocks[0][0].address, "Py", "_Py")

    def _last_callee(self, number: int) -> int | str | None:
        calls = [i for i in self.blocks[number] if i.flow is Flow.CALL] if number < self._exit else []
        return self.callee(calls[-1]) if calls else None

    def _last_import(self, number: int) -> str | None:
        found = self._last_callee(number)
        return found if isinstance(found, str) else None

    def unguarded(self) -> list[tuple[Instruction, bool]]:
        """The instructions that no test of the CPU can avoid, each with whether it runs on every call."""
        if not self.blocks:
            return []
        always: dict[int, None] = {}
        following = [0]
        while following and following[0] != self._exit and following[0] not in always:
            always[following[0]] = None
            following = self._onward(following[0])
        reached, pending, found = {*always, self._exit}, list(always), []
        for number in pending:
            block = self.blocks[number]
            ordinary = block[-1].flow is Flow.BRANCH and self._is_ordinary(number)
            found += [(instruction, number in always) for instruction in block[:-1]]
            if block[-1].flow is not Flow.BRANCH:
                found.append((block[-1], number in always))
            elif ordinary:
                found.append((block[-1], False))
            # Paths that end in an abort are not part of a load that works.
            arms = [arm for arm in self._successors[number] if arm in self._joins] if ordinary else []
            for successor in self._onward(number) + arms:
                if successor not in reached:
                    reached.add(successor)
                    pending.append(successor)
        return found

    def guarded_callees(self) -> set[int | str | None]:
        """What the function calls only behind a branch that might test the CPU."""
        everything = {self.callee(instruction) for block in self.blocks for instruction in block}
        return everything - {self.callee(instruction) for instruction, _ in self.unguarded()}
