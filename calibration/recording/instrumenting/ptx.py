"""Rewrites PTX so that it reports its global accesses, and counts its basic blocks and its loops' trips.

The functions that it calls are in touch.cu, or in children.cu for a kernel that launches others.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile

from calibration.recording.instrumenting.control_flow import natural_loops

TRIP_MARK = "// gpusim trip "
READ, WRITE, IN_LOOP = 1, 2, 4
WARP_THREADS = 32

_DECLARATIONS = """
.extern .func (.param .b32 skip) gpusim_touch(.param .b64 address, .param .b32 bytes, .param .b32 kind);
.extern .func (.param .b64 counters) gpusim_visits();
.extern .func (.param .b64 counters) gpusim_trips();
"""
_BOTH_ENDS = """
.extern .func gpusim_enter(.param .b32 kernel);
.extern .func gpusim_leave();
"""
_ENTER = "{{ .param .b32 kernel; st.param.b32 [kernel], {number}; call gpusim_enter, (kernel); }}"
_PROLOGUE = """
.reg .b64 %gpusim_visits, %gpusim_trips, %gpusim_wide;
.reg .b32 %gpusim_skip, %gpusim_lanes, %gpusim_below;
.reg .pred %gpusim_if;
{ .param .b64 found; call (found), gpusim_visits, (); ld.param.b64 %gpusim_visits, [found]; }
{ .param .b64 found; call (found), gpusim_trips, (); ld.param.b64 %gpusim_trips, [found]; }
mov.b32 %gpusim_skip, 0;
"""
# The first of the lanes that are here together counts for them all.
_VISIT = """
activemask.b32 %gpusim_lanes; mov.u32 %gpusim_below, %lanemask_lt;
and.b32 %gpusim_below, %gpusim_below, %gpusim_lanes; setp.eq.b32 %gpusim_if, %gpusim_below, 0;
popc.b32 %gpusim_lanes, %gpusim_lanes; cvt.u64.u32 %gpusim_wide, %gpusim_lanes;
@%gpusim_if red.global.add.u64 [%gpusim_visits+{offset}], %gpusim_wide;
"""
_TRIP = """
setp.ne.b64 %gpusim_if, %gpusim_trips, 0; @%gpusim_if red.global.add.u32 [%gpusim_trips+{offset}], {trips};
"""
# An access only notes its address, and is reported at the end of its basic block. A call between a multiplication and
# an addition would keep the assembler from fusing them, and change the last bits of the result.
_NOTE = "mov.b64 {noted}, {base}; add.s64 {noted}, {noted}, {offset};"
_NOTE_NOTHING = "@{negation}{predicate} mov.b64 {noted}, 0;"
_SKIP_NOTHING = "setp.eq.b64 %gpusim_if, {noted}, 0; @%gpusim_if bra $done;"
_MAY_SKIP = (
    "sub.s32 %gpusim_skip, %gpusim_skip, 1; setp.ge.s32 %gpusim_if, %gpusim_skip, 0; @%gpusim_if bra $done;"
)
_REPORT = """{{ {guard} {may_skip}
{{ .param .b64 address; .param .b32 bytes; .param .b32 kind; .param .b32 skip;
st.param.b64 [address], {noted}; st.param.b32 [bytes], {bytes}; st.param.b32 [kind], {kind};
call (skip), gpusim_touch, (address, bytes, kind); {keep_skip} }}
$done: }}"""

_FUNCTION_START = re.compile(r"\.(?:entry|func)\b[^;{]*\{")
_TOKEN = re.compile(r"\s*(//[^\n]*|/\*.*?\*/|\.loc\b[^\n]*|[{}]|[\w$]+:(?!:)|[^;]*;)", re.DOTALL)
_INSTRUCTION = re.compile(r"(?:@(!?)([%\w$]+)\s+)?([a-z][\w.:]*)\s*(.*);", re.DOTALL)
_ADDRESS = re.compile(r"\[\s*([%\w$]+)\s*(?:\+\s*(-?\w+)\s*)?\]")
_VARIABLE = re.compile(r"^[^\n(/]*\.(global|const)\s[^\n(=;]*?([\w$]+)\s*(?:\[\d*\])?\s*[=;]", re.MULTILINE)
# Divisions and roots are refined from a guess by multiply-adds. A sign or an absolute value is free.
_DOUBLES = dict.fromkeys(("add", "sub", "mul", "fma", "mad", "min", "max", "setp", "cvt"), 1)
_DOUBLES |= {"div": 8, "sqrt": 8, "rcp": 5, "rsqrt": 5}
_KINDS = {"ld": READ, "ldu": READ, "st": WRITE, "atom": READ | WRITE, "red": READ | WRITE}
_UNREADABLE = ("cp.", "tex.", "tld4.", "suld.", "sust.", "sured.", "wmma.load", "wmma.store", "multimem.")
_ENDS = ("bra", "brx", "ret", "exit", "trap")
# About how many ordinary instructions one of these stands for: it becomes a routine, or runs on a narrow unit.
_LONG_INSTRUCTIONS = {
    re.compile(r"(div|rem)\.[su]64"): 40,
    re.compile(r"(div|rem)\.[su]|(div|sqrt|rcp)\.r.*f64"): 20,
    re.compile(r"(div|sqrt|rcp)\.r"): 8,
    re.compile(r".*\.(approx|full)|cvt.*\.f(32|64)"): 4,
}
_SHORTEST_ROUTINE = 8


class CannotWatch(Exception):
    """The reason why a launch is made plainly, in words for the user."""


@dataclass
class Block:
    """A basic block. `trips` has the marks of each source loop in it; `repeats` those of the loop that it is in.

    `stores` includes atomics. `expansion` is what its long instructions stand for, beyond one instruction each.
    """

    instructions: int = 0
    loads: int = 0
    branches: int = 0
    stores: int = 0
    expansion: int = 0
    calls_routine: bool = False
    trips: Counter[int] = field(default_factory=Counter)
    repeats: set[int] = field(default_factory=set)
    doubles: int = 0

    @property
    def overlapped(self) -> int:
        """The iterations that need no wait of their own for loads, since the compiler unrolled them into one run."""
        return 0 if self.stores or self.calls_routine else max(0, self.trips.total() - 1)


@dataclass
class _Statement:
    text: str
    negated: bool = False
    predicate: str | None = None
    opcode: str = ""
    operands: str = ""

    @property
    def verb(self) -> str:
        return self.opcode.partition(".")[0]


def module_variables(ptx: str) -> dict[str, str]:
    """The state space, "global" or "const", of each variable that a module declares."""
    return {name: space for space, name in _VARIABLE.findall(ptx)}


def instrument(ptx: str, blocks: list[Block]) -> str:
    """The rewritten module. Its basic blocks are added to `blocks`, where their indices are their counters'."""
    variables = set(module_variables(ptx))
    position = _after_header(ptx)
    parts = [ptx[:position], _DECLARATIONS]
    while start := _FUNCTION_START.search(ptx, position):
        statements, end = _body(ptx, start.end())
        parts += [ptx[position : start.end()], *_rewritten(statements, variables, blocks), "}"]
        position = end
    return "\n".join([*parts, ptx[position:]])


def with_calls_at_both_ends(ptx: str, kernels: list[str]) -> str:
    """The module, with each thread reporting its start and its end. Its kernels' names are added to `kernels`."""
    position = _after_header(ptx)
    parts = [ptx[:position], _BOTH_ENDS]
    while start := _FUNCTION_START.search(ptx, position):
        statements, end = _body(ptx, start.end())
        parts.append(ptx[position : start.end()])
        if entry := re.match(r"\.entry\s+([\w$]+)", start[0]):
            parts.append(_ENTER.format(number=len(kernels)))
            kernels.append(entry[1])
        for one in statements:
            if one.verb == "exit" or (entry and one.verb == "ret"):
                guard = f"@{'!' * one.negated}{one.predicate} " if one.predicate else ""
                parts.append(f"{guard}call gpusim_leave, ();")
            parts.append(one.text)
        parts.append("}")
        position = end
    return "\n".join([*parts, ptx[position:]])


def _after_header(ptx: str) -> int:
    if header := re.search(r"^\s*\.address_size 64\b", ptx, re.MULTILINE):
        return header.end()
    raise CannotWatch("its PTX does not use 64-bit addresses")


def _body(ptx: str, position: int) -> tuple[list[_Statement], int]:
    statements: list[_Statement] = []
    depth = 1
    while token := _TOKEN.match(ptx, position):
        text, position = token[1], token.end()
        depth += (text == "{") - (text == "}")
        if not depth:
            return statements, position
        parts = None if ".callprototype" in text else _INSTRUCTION.fullmatch(text)
        statements.append(
            _Statement(text, bool(parts[1]), *parts.group(2, 3, 4)) if parts else _Statement(text)
        )
    raise CannotWatch("its PTX could not be read")


def _is_label(statement: _Statement) -> bool:
    return statement.text.endswith(":") and not statement.text.startswith("/")


def _split(statements: list[_Statement]) -> tuple[list[list[_Statement]], dict[int, list[int]]]:
    """The basic blocks of a function, and where each may go next."""
    runs: list[list[_Statement]] = [[]]
    for statement in statements:
        if _is_label(statement):
            runs.append([])
        runs[-1].append(statement)
        if statement.verb in _ENDS:
            runs.append([])
    labels = {run[0].text[:-1]: index for index, run in enumerate(runs) if run and _is_label(run[0])}
    tables = " ".join(one.text for one in statements if ".branchtargets" in one.text)
    successors = {}
    for index, run in enumerate(runs):
        last = run[-1] if run else _Statement("")
        named = {"bra": last.operands, "brx": tables}.get(last.verb, "")
        successors[index] = [labels[name] for name in re.findall(r"[\w$]+", named) if name in labels]
        if (last.verb not in _ENDS or last.predicate) and index + 1 < len(runs):
            successors[index].append(index + 1)
    return runs, successors


def _rewritten(statements: list[_Statement], variables: set[str], blocks: list[Block]) -> list[str]:
    runs, successors = _split(statements)
    innermost = {index: head for head, body in natural_loops(successors, 0).items() for index in body}
    marks_by_head: dict[int, set[int]] = defaultdict(set)
    constants = _addresses_of(variables, statements)
    lines, accesses = [_PROLOGUE], 0
    for index, run in enumerate(runs):
        marks = [int(one.text[len(TRIP_MARK) :]) for one in run if one.text.startswith(TRIP_MARK)]
        block = Block(trips=Counter(marks))
        if index in innermost:
            block.repeats = marks_by_head[innermost[index]]
            block.repeats.update(marks)
        is_counted, reports = False, []
        for statement in run:
            if not is_counted and (statement.opcode or statement.text.startswith(TRIP_MARK)):
                lines.append(_VISIT.format(offset=8 * len(blocks)))
                lines += (_TRIP.format(offset=4 * WARP_THREADS * k, trips=n) for k, n in block.trips.items())
                blocks.append(block)
                is_counted = True
            if touch := _touch(statement, constants, accesses, in_loop=index in innermost):
                lines.append(touch[0])
                reports.append(touch[1])
                accesses += 1
                block.loads += statement.verb in ("ld", "ldu")
                block.stores += statement.verb not in ("ld", "ldu")
            block.instructions += _is_executed(statement)
            block.expansion += _length(statement.opcode) - 1
            block.calls_routine |= _length(statement.opcode) >= _SHORTEST_ROUTINE
            block.branches += statement.verb in ("bra", "brx")
            block.doubles += _doubles(statement)
            lines.append(statement.text)
        if reports:
            lines.insert(len(lines) - len(list(takewhile(_is_leaving, reversed(run)))), "\n".join(reports))
    return [f".reg .b64 %gpusim_at<{accesses + 1}>;", *lines]


def _doubles(statement: _Statement) -> int:
    """About how many instructions of the double-precision units a statement takes."""
    return _DOUBLES.get(statement.verb, 0) if ".f64" in statement.opcode else 0


def _is_leaving(statement: _Statement) -> bool:
    """A jump, a return, or the storing of a function's result."""
    return statement.verb in _ENDS or statement.opcode.startswith("st.param")


def _is_executed(statement: _Statement) -> bool:
    """Parameters are read in place or passed in registers, and cost no instruction."""
    return bool(statement.opcode) and ".param" not in statement.opcode


@cache
def _length(opcode: str) -> int:
    return next((length for kind, length in _LONG_INSTRUCTIONS.items() if kind.match(opcode)), 1)


def _addresses_of(variables: set[str], statements: list[_Statement]) -> set[str]:
    """The module's own tables, such as that of `sin`, and the registers that can only point into them."""
    sources: dict[str, list[set[str]]] = defaultdict(list)
    for statement in statements:
        if statement.opcode and statement.verb not in ("st", "red"):
            target, *operands = re.findall(r"[%\w$]+", statement.operands) or [""]
            sources[target].append(set(operands) if statement.verb in ("mov", "add", "cvta") else set())
    found = set(variables)
    while more := {name for name in sources.keys() - found if any(one & found for one in sources[name])}:
        found |= more
    while mixed := {name for name in found - variables if not all(one & found for one in sources[name])}:
        found -= mixed
    return found


def _touch(statement: _Statement, constants: set[str], number: int, in_loop: bool) -> tuple[str, str] | None:
    """The code that notes a statement's access, if that may be to global memory, and the code that reports it."""
    if statement.opcode.startswith(_UNREADABLE):
        raise CannotWatch(f"it uses the instruction {statement.verb}, whose accesses are not followed")
    if statement.verb not in _KINDS or re.search(r"\.(param|shared|local|const)", statement.opcode):
        return None
    address = _ADDRESS.search(statement.operands)
    element = re.search(r"\.(?:[bsuf]|bf)(8|16|32|64|128)(x2)?\b", statement.opcode)
    if not (address and element):
        raise CannotWatch(f"its instruction {statement.opcode} could not be read")
    if address[1] in constants:
        return None
    vector = re.search(r"\.v(\d)\b", statement.opcode)
    noted, guard = f"%gpusim_at{number}", ""
    note = _NOTE.format(noted=noted, base=address[1], offset=address[2] or 0)
    if statement.predicate:
        negation = "" if statement.negated else "!"
        note += _NOTE_NOTHING.format(negation=negation, predicate=statement.predicate, noted=noted)
        guard = _SKIP_NOTHING.format(noted=noted)
    report = _REPORT.format(
        guard=guard,
        may_skip=_MAY_SKIP if in_loop else "",
        keep_skip="ld.param.b32 %gpusim_skip, [skip];" if in_loop else "",
        noted=noted,
        bytes=int(element[1]) // 8 * (2 if element[2] else 1) * (int(vector[1]) if vector else 1),
        kind=_KINDS[statement.verb] | IN_LOOP * in_loop,
    )
    return note, report.replace("$done", f"$gpusim_{number}")
