"""Turns a program into instructions for machine.c, and plans its arena.

An address is a register and an offset in bytes. The arrays of a call each have a register, and all
other values lie in the arena, where those whose lifetimes do not overlap share memory.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plugrad_devices.compiler.arena import Arena
from plugrad_devices.compiler.schedule import SMALL, Launch, Program
from plugrad_devices.compiler.tasks import Function
from plugrad_devices.compiler.values import Control, Input, Value

_END, _LAUNCH, _MOVE, _SWAP, _COPY, _LOAD_BOOL, _LOAD_INT, _JUMP, _JUMP_IF_ZERO = range(9)
_ARENA, _ZERO, _ARRAYS = 4, 5, 6
_HEADER = 4

Address = tuple[int, int]


def _bytes(value: Value) -> int:
    return value.size * value.dtype.size


class Assembly:
    """A program for calls with a scratch array of `scratch_bytes`, its inputs and its outputs.

    Attributes:
        words: The instructions, after room for machine.c's header.
        constants: The arrays whose addresses are among the words.
    """

    def __init__(self, program: Program, addresses: Mapping[Function, int], threads: int) -> None:
        self.words, self.constants = [0] * _HEADER, list[Any]()
        self._addresses, self._threads, self._arena = addresses, threads, Arena(64)
        self._registers = _ARRAYS
        self._program(program, [(self._register(), 0) for _ in (*program.inputs, *program.outputs)])
        self.words.append(_END)
        self.register_bytes = 8 * self._registers
        self.scratch_bytes = self.register_bytes + 64 + self._arena.size

    def _register(self, start: Address | None = None) -> int:
        self._registers += 1
        if start is not None:
            self.words += [_MOVE, self._registers - 1, *start]
        return self._registers - 1

    def _jump(self, *instruction: int) -> int:
        """A jump ahead, to where `words` ends once the returned word has been set."""
        self.words += [instruction[0], 0, *instruction[1:]]
        return len(self.words) - len(instruction)

    def _program(
        self,
        program: Program,
        given: Sequence[Address],
        start_round: Callable[[], None] = lambda: None,
    ) -> None:
        """`start_round` is called after the steps that a loop runs only once."""
        places = dict(zip((*program.inputs, *program.outputs), given, strict=True))

        def place(value: Value) -> Address:
            if value not in places:
                assert isinstance(value, Input)
                self.constants.append(value.array)
                places[value] = _ZERO, value.array.ctypes.data if value.size else 0
            return places[value]

        if not program.invariant:
            start_round()
        for count, (step, born, dying) in enumerate(program.lifetimes(), 1):
            places |= {value: (_ARENA, self._arena.take(_bytes(value))) for value in born}
            if isinstance(step, Launch):
                self._launch(step, {value: place(value) for value in step.operands})
            else:
                write = self._branch if step.kind == "Cond" else self._loop
                write(step, [*map(place, step.args)], [*map(place, step.results)])
            for value in dying:
                self._arena.free(places.pop(value)[1])
            if count == program.invariant:
                start_round()

    def _launch(self, launch: Launch, places: Mapping[Value, Address]) -> None:
        is_shared = launch.work > SMALL and self._threads > 1
        blocks = min(8 * self._threads, 4 * launch.work // SMALL) if is_shared else 1
        rows = launch.rows_per_block(blocks)
        words = [launch.rows, rows, int(is_shared and rows < launch.rows)]
        for task, operands in launch.tasks:
            words += [self._addresses[task.function], task.units // launch.rows]
            words += [len(operands), len(task.numbers)]
            words += [*(word for value in operands for word in places[value]), *task.numbers]
        self.words += [_LAUNCH, len(words) + 2, *words]

    def _load(self, value: Value, address: Address) -> int:
        register = self._register()
        self.words += [_LOAD_BOOL if value.dtype.is_bool else _LOAD_INT, register, *address]
        return register

    def _branch(self, control: Control, args: list[Address], results: list[Address]) -> None:
        *others, last = control.attrs["bodies"]
        index, starts, ends = self._load(control.args[-1], args.pop()), [], []
        for _ in others:
            starts.append(self._jump(_JUMP_IF_ZERO, index))
            self.words += [_MOVE, index, index, -1]
        self._program(last, [*args, *results])
        for start, body in zip(starts, others, strict=True):
            ends.append(self._jump(_JUMP_IF_ZERO, _ZERO))
            self.words[start] = len(self.words)
            self._program(body, [*args, *results])
        for end in ends:
            self.words[end] = len(self.words)

    def _loop(self, control: Control, args: list[Address], results: list[Address]) -> None:
        """Each carry has two buffers, which change places. Rows are read and written in place."""
        attrs, (body,), inputs = control.attrs, control.attrs["bodies"], [*args]
        changing = [i for i in range(attrs["carries"]) if i not in attrs["constant"]]
        buffers, outputs, advance, finish = [], list[Address](), list[int](), list[int]()
        for i, result in zip(changing, results, strict=False):
            size = _bytes(control.results[len(outputs)])
            buffers += [(_ARENA, self._arena.take(size)) for _ in range(2)]
            old, new = map(self._register, buffers[-2:])
            self.words += [_COPY, old, 0, *args[i], size]
            inputs[i] = old, 0
            outputs.append((new, 0))
            advance += [_SWAP, old, new]
            finish += [_COPY, *result, old, 0, size]

        def row_of(whole: Address, row: Value) -> Address:
            step, is_reverse = _bytes(row), attrs["reverse"]
            register = self._register(
                (whole[0], whole[1] + is_reverse * step * (attrs["length"] - 1))
            )
            advance.extend([_MOVE, register, register, -step if is_reverse else step])
            return register, 0

        for i in range(attrs["carries"], attrs["carries"] + attrs.get("scanned", 0)):
            inputs[i] = row_of(args[i], body.inputs[i])
        outputs += map(row_of, results[len(changing) :], body.outputs[len(changing) :])
        rounds = self._register((_ZERO, attrs.get("length", 0)))
        advance += [_MOVE, rounds, rounds, -1]
        top = leave = 0

        def start_round() -> None:
            nonlocal top, leave
            top = len(self.words)
            is_scan = control.kind == "Scan"
            leave = self._jump(
                _JUMP_IF_ZERO, rounds if is_scan else self._load(control.args[0], inputs[0])
            )

        self._program(body, [*inputs, *outputs], start_round)
        self.words += [*advance, _JUMP, top]
        self.words[leave] = len(self.words)
        self.words += finish
        for _, start in buffers:
            self._arena.free(start)
