"""Counting a compiled program's kernel launches, FLOPs and bytes from its HLO text."""

import re
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

_HEADING = re.compile(r"(ENTRY )?%([\w.-]+) \(.*\{$")
_INSTRUCTION = re.compile(r" +(?:ROOT )?%([\w.-]+) = (.+?) ([a-z][\w-]*)\((.*?)\)(.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_TRIPS = re.compile(r"known_trip_count\D+(\d+)")
_CONTRACTED = re.compile(r'lhs_contracting_dim\w+\W{1,3}([\d",]+)')

# These operations launch no kernel.
_BOOKKEEPING = (
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"),
    *("partition-id", "replica-id", "after-all", "add-dependency"),
)
_EXCHANGES = ("all-", "reduce-scatter", "collective-", "async-start")
# These operations touch only a part of their first operand.
_READS_PART = ("slice", "dynamic-slice", "gather")
_WRITES_PART = ("dynamic-update-slice", "scatter")
# A kernel that has only these operations computes nothing: it changes a precision or a layout.
_ONLY_MOVES = {*_BOOKKEEPING, "convert", "copy", "transpose", "slice", "concatenate", "reshape"}
_CALLEE = re.compile(r"(?:body|calls|to_apply|computations?)=\{?%([\w.-]+)")


class Launch(NamedTuple):
    """The work of one kernel."""

    flops: float = 0  # Only matrix products are counted.
    moved: int = 0  # Bytes read from and written to the device's memory.
    exchanged: int = 0  # Bytes given to a collective.


class _Instruction(NamedTuple):
    arrays: list[tuple[int, list[int]]]  # The element size in bytes, and the shape, of each result.
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def size(self) -> int:
        return sum(width * prod(shape) for width, shape in self.arrays)

    @property
    def callee(self) -> str:
        return _CALLEE.findall(self.attributes)[0]

    @property
    def trips(self) -> int | None:
        return int(found[1]) if (found := _TRIPS.search(self.attributes)) else None


_Computation = dict[str, _Instruction]


class Program:
    """An optimised HLO module, parsed from the text that `Compiled.as_text` gives."""

    def __init__(self, text: str) -> None:
        self._computations: dict[str, _Computation] = {}
        current: _Computation = {}
        for line in text.splitlines():
            if heading := _HEADING.match(line):
                current = self._computations["" if heading[1] else heading[2]] = {}
            elif found := _INSTRUCTION.match(line):
                arrays = [
                    (max(1, int(bits or 8) // 8), [int(n) for n in shape.split(",") if n])
                    for bits, shape in _ARRAY.findall(found[2])
                ]
                if found[3] == "custom-call" and len(arrays) > 1:
                    arrays.pop()  # The last result is cuBLAS's workspace.
                operands = re.findall(r"%([\w.-]+)", found[4])
                current[found[1]] = _Instruction(arrays, found[3], operands, found[5])

    def kernels(self, steps: int = 1) -> list[Launch]:
        """Return the launches of one call, or of one step if the call loops over `steps` steps."""
        loops = [i for i in self._computations[""].values() if steps > 1 and i.trips == steps]
        bodies = [loop.callee for loop in loops] or [""]
        return max((list(self._launches(body)) for body in bodies), key=len)

    def copies(self) -> list[Launch]:
        """The launches, outside any loop, that do nothing but convert or rearrange an array."""
        body, found = self._computations[""], []
        for instruction in body.values():
            if instruction.opcode == "fusion":
                fused = self._computations[instruction.callee]
                if all(part.opcode in _ONLY_MOVES for part in fused.values()):
                    found.append(Launch(moved=_traffic(fused)))
            elif instruction.opcode in _ONLY_MOVES.difference(_BOOKKEEPING):
                read = sum(body[operand].size for operand in instruction.operands)
                found.append(Launch(moved=read + instruction.size))
        return found

    def _launches(self, name: str) -> Iterator[Launch]:
        body = self._computations[name]
        for instruction in body.values():
            opcode, read = instruction.opcode, sum(body[o].size for o in instruction.operands)
            if opcode in _BOOKKEEPING or opcode.endswith("-done"):
                continue
            if opcode in ("while", "call", "conditional"):
                yield from list(self._launches(instruction.callee)) * (instruction.trips or 1)
            elif opcode.startswith(_EXCHANGES):
                yield Launch(exchanged=read)
            elif opcode in ("fusion", "fusion-start"):
                fused = self._computations[instruction.callee]
                yield Launch(sum(_flops(i, fused) for i in fused.values()), _traffic(fused))
            else:
                yield Launch(_flops(instruction, body), read + instruction.size)


def _flops(instruction: _Instruction, body: _Computation) -> float:
    """A matrix product's FLOPs, or 0. Both `dot` and cuBLAS calls name contracting dimensions."""
    if not (found := _CONTRACTED.search(instruction.attributes)):
        return 0
    left = body[instruction.operands[0]].arrays[0][1]
    depth = prod(left[int(axis)] for axis in re.findall(r"\d+", found[1]))
    return 2.0 * depth * prod(instruction.arrays[0][1])


def _traffic(fused: _Computation) -> int:
    """The bytes that a fusion reads and writes. A sliced array counts only for the slice."""
    source, touched = {}, dict[str, int]()
    for name, instruction in fused.items():
        opcode, operands = instruction.opcode, instruction.operands
        if opcode == "parameter":
            source[name], touched[name] = name, 0
        elif opcode == "bitcast" and operands[0] in source:
            source[name] = source[operands[0]]
        else:
            for place, operand in enumerate(operands):
                if operand in source and not (place == 0 and opcode in _WRITES_PART):
                    part = place == 0 and opcode in _READS_PART
                    touched[source[operand]] += (instruction if part else fused[operand]).size
    read = sum(min(size, fused[name].size) for name, size in touched.items())
    return read + _written(fused, [*fused.values()][-1])


def _written(fused: _Computation, result: _Instruction) -> int:
    if result.opcode in ("tuple", "bitcast"):
        return sum(_written(fused, fused[name]) for name in result.operands)
    if result.opcode == "get-tuple-element":  # A product's second result is only workspace.
        return result.size if "index=0" in result.attributes else 0
    if result.opcode in _WRITES_PART:
        return fused[result.operands[-1 if result.opcode == "scatter" else 1]].size
    return result.size
