"""What a program compiled for a GPU launches, moves and exchanges, read from its text.

A kernel moves its operands and results, as if there were no cache. Where a fused kernel reads only
a slice of an array, or overwrites only a part, that part counts. A loop counts once for each trip.
"""

import dataclasses
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from common.nn import pooling

NO_KERNEL = (
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast"),
    *("partition-id", "replica-id"),
)
READS_A_PART = ("slice", "dynamic-slice", "gather")
WRITES_A_PART = "dynamic-update-slice"
READS = ("slice", "gather", "reduce-window")
COLLECTIVE = re.compile(r"all-|collective-|reduce-scatter")
HEADER = re.compile(r"(ENTRY )?%(\S+) .*\{$")
INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.+?) ([a-z][\w-]*)\(([^)]*)\)(.*)")
ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\w*\[([\d,]*)\]")


class Instruction(NamedTuple):
    opcode: str
    result_bytes: int
    result_values: int
    operands: list[str]
    attributes: str

    def callee(self, attribute: str) -> str:
        return re.findall(rf"\b{attribute}=%([\w.-]+)", self.attributes)[0]


Computation = dict[str, Instruction]


@dataclasses.dataclass
class Counts:
    """Collectives count their results on one device: all-reduces as summed, others as gathered."""

    kernels: float = 0
    moved_bytes: float = 0
    collectives: float = 0
    summed_bytes: float = 0
    summed_values: float = 0
    gathered_bytes: float = 0
    fused_attention: float = 0
    atomic_adds: float = 0  # Values that are scattered to places which may repeat.
    pooling_reads: float = 0  # Values that the windows' maxima visit,
    pooling_gradient_reads: float = 0  # and that their gradient does.


def count(text: str, steps: int = 1) -> Counts:
    """For each of a program's `steps`. A loop with no fixed number of trips counts once."""
    computations, total = _parse(text), Counts()
    for each, around, trips in _executed(computations, computations["ENTRY"], 1):
        share = trips / steps
        operand_bytes = sum(around[name].result_bytes for name in each.operands)
        if not each.opcode.endswith("-start") and _is_collective(each, around, computations):
            total.collectives += share
            if each.opcode.startswith("all-reduce"):
                total.summed_bytes += share * each.result_bytes
                total.summed_values += share * each.result_values
            else:
                total.gathered_bytes += share * each.result_bytes
        if each.opcode.endswith("-done"):
            continue
        total.kernels += share
        total.fused_attention += share * ('custom_call_target="__cudnn$fmha' in each.attributes)
        if each.opcode == "fusion":
            fused = computations[each.callee("calls")]
            total.moved_bytes += share * _fusion_bytes(fused)
            for inner in fused.values():
                _count_visits(inner, fused, share, total)
        else:
            total.moved_bytes += share * (operand_bytes + each.result_bytes)
            _count_visits(each, around, share, total)
    return total


def _count_visits(each: Instruction, around: Computation, share: float, total: Counts) -> None:
    """Bytes miss these, as a kernel may come back to one value many times."""
    if each.opcode == "scatter" and "unique_indices=true" not in each.attributes:
        total.atomic_adds += share * around[each.operands[-1]].result_values
    if each.opcode in READS:
        window = re.search(r"window=\{size=([\dx]+)", each.attributes)
        reads = each.result_values * (math.prod(map(int, window[1].split("x"))) if window else 1)
        total.pooling_reads += share * reads * (pooling.FORWARD in each.attributes)
        total.pooling_gradient_reads += share * reads * (pooling.BACKWARD in each.attributes)


def launches(thunks: str) -> list[str]:
    """What the host starts for one step, from XLA's list of a program's thunks.

    That is the body of the loop over steps. A command buffer starts all its kernels at once.
    """
    loop = re.search(r"^\d+: kWhile.*?^  body:\n(.*?)(?=^\d+: |\Z)", thunks, re.M | re.S)
    body, indent = (loop[1], 4) if loop else (thunks, 0)
    return re.findall(rf"^ {{{indent}}}\d+: k(\w+)", body, re.M)


def _is_collective(
    each: Instruction, around: Computation, computations: dict[str, Computation]
) -> bool:
    """Some are wrapped in a call that runs beside the other kernels."""
    if each.opcode == "async-done":
        wrapped = computations[around[each.operands[0]].callee("calls")]
        return any(COLLECTIVE.match(inner.opcode) for inner in wrapped.values())
    return bool(COLLECTIVE.match(each.opcode))


def _parse(text: str) -> dict[str, Computation]:
    computations: dict[str, Computation] = {}
    for line in text.splitlines():
        if header := HEADER.match(line):
            current = computations["ENTRY" if header[1] else header[2]] = {}
        elif found := INSTRUCTION.match(line):
            name, shape, opcode, operands, attributes = found.groups()
            names = re.findall(r"%([\w.-]+)", operands)
            current[name] = Instruction(opcode, *_size(shape), names, attributes)
    return computations


def _size(shape: str) -> tuple[int, int]:
    """In bytes, and in values."""
    bits = values = 0
    for kind, sizes in ARRAY.findall(shape):
        width = 8 if kind == "pred" else int(re.sub(r"\D", "", kind))
        more = math.prod(int(size) for size in sizes.split(",") if size)
        bits, values = bits + width * more, values + more
    return bits // 8, values


def _executed(
    computations: dict[str, Computation], computation: Computation, trips: int
) -> Iterator[tuple[Instruction, Computation, int]]:
    for each in computation.values():
        if each.opcode == "while":
            known = re.search(r'"known_trip_count":\{"n":"(\d+)"', each.attributes)
            body = computations[each.callee("body")]
            yield from _executed(computations, body, trips * (int(known[1]) if known else 1))
        elif each.opcode == "call":
            yield from _executed(computations, computations[each.callee("to_apply")], trips)
        elif each.opcode not in NO_KERNEL:
            yield each, computation, trips


def _fusion_bytes(fused: Computation) -> int:
    readers: dict[str, list[str]] = {name: [] for name in fused}
    for name, each in fused.items():
        for operand in set(each.operands):
            readers[operand].append(name)

    def read_from(name: str) -> int:
        whole, parts = fused[name].result_bytes, []
        for reader in readers[name]:
            opcode, result_bytes, _, operands, _ = fused[reader]
            if opcode == "bitcast":
                parts.append(read_from(reader))
            elif operands[0] != name or opcode not in (*READS_A_PART, WRITES_A_PART):
                parts.append(whole)
            elif opcode in READS_A_PART:
                parts.append(result_bytes)
        return min(sum(parts), whole)

    *_, root = fused.values()
    written = root.result_bytes
    for each in fused.values():
        if each.opcode == WRITES_A_PART:
            written -= each.result_bytes - fused[each.operands[1]].result_bytes
    inputs = (name for name, each in fused.items() if each.opcode == "parameter")
    return sum(map(read_from, inputs)) + max(written, 0)
