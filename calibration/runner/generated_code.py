"""Stand-ins that really execute a kernel's instruction count from code of its size, written out as PTX.

Numba takes minutes over this many statements.
"""

from functools import cache
from typing import NamedTuple

from calibration.runner import toolchain
from calibration.runner.toolchain import Capability
from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.units import parse_bytes
from gpusim.workload import Kernel

LARGEST_CODE_BYTES = 2 * 2**20
ENTRY = "generated"
ZERO_WORDS = 2**18
_DEFAULT_INSTRUCTIONS = 512
# Machine instructions that each construct takes, besides the arithmetic between them.
_LOOP, _FETCH, _BRANCH = 3, 5, 2
_CHAINS = ("%a", "%b", "%c", "%d")
_DECLARATIONS = ".reg .b32 %a, %b, %c, %d, %x, %y;"


class Layout(NamedTuple):
    """One pass through the code: `calls` to a function of `function` instructions come on top."""

    arithmetic: int
    fetches: int = 0
    branches: int = 0
    calls: int = 0
    function: int = 0


def lay_out(kernel: Kernel, profile: Profile) -> tuple[Layout, int]:
    """The code that stands in for a kernel, and how many passes through it give the kernel's instructions."""
    code_bytes, size = parse_bytes(kernel.code_size), int(profile["instruction_size"])
    if code_bytes > LARGEST_CODE_BYTES:
        raise NotPossible(f"a synthetic kernel can have at most {LARGEST_CODE_BYTES // 2**20} MiB of code")
    total = kernel.instructions or kernel.flops / 2 / kernel.blocks / kernel.threads_per_block
    length = code_bytes // size or int(min(total, _DEFAULT_INSTRUCTIONS))
    calls = function = 0
    if kernel.called:
        calls, function = kernel.called.sites, parse_bytes(kernel.called.size) // size
        length = max(0, length - function - calls * int(profile["call_site_size"]) // size)
    passes = max(1, round(total / max(1, length + calls * function)))
    fetches, branches = round(kernel.fetches / passes), max(0, round(kernel.branches / passes) - 1)
    arithmetic = max(0, length - _LOOP - fetches * _FETCH - branches * _BRANCH)
    return Layout(arithmetic, fetches, branches, calls, function), passes


def _arithmetic(count: int) -> str:
    """Four independent chains keep one warp issuing every cycle."""
    return "".join(f"fma.rn.f32 {_CHAINS[n % 4]}, {_CHAINS[n % 4]}, %x, %y;\n" for n in range(count))


def _function(length: int) -> str:
    names = (*_CHAINS, "%x", "%y")
    parameters = ", ".join(f".param .f32 in{number}" for number in range(len(names)))
    loads = "".join(f"ld.param.f32 {name}, [in{number}];\n" for number, name in enumerate(names))
    store = "st.param.v4.f32 [out], {%a, %b, %c, %d};\n"
    head = f".func (.param .align 16 .b8 out[16]) shared_part({parameters})"
    return f"{head} {{\n{_DECLARATIONS}\n{loads}{_arithmetic(length)}{store}ret;\n}}\n"


def _call(site: int) -> str:
    """As in real code, each site works out an argument of its own, and the caller keeps a value across the call."""
    names = (*_CHAINS, "%x", "%word")
    stores = f"add.f32 %word, %y, {site + 1}.0;\n"
    stores += "".join(f".param .f32 p{n}; st.param.f32 [p{n}], {name};\n" for n, name in enumerate(names))
    arguments = ", ".join(f"p{number}" for number in range(len(names)))
    call = f".param .align 16 .b8 back[16];\ncall.uni (back), shared_part, ({arguments});\n"
    return f"{{\n{stores}{call}ld.param.v4.f32 {{%a, %b, %c, %d}}, [back];\n}}\n"


def _fetch() -> str:
    """The address depends on the arithmetic before, and the arithmetic after on the value."""
    nothing = "or.b32 %word, %a, %b; or.b32 %word, %word, %c; or.b32 %word, %word, %d; and.b32 %word, %word, %zero;\n"
    return nothing + "cvt.u64.u32 %at, %word; add.u64 %at, %at, %mine; ld.global.cg.f32 %y, [%at];\n"


def _branch(number: int) -> str:
    """A jump over a loop, which the compiler cannot turn into predicated code."""
    load = "ld.volatile.global.f32 %y, [%mine];" + _arithmetic(len(_CHAINS))
    loop = f"SPIN{number}: {load} setp.lt.f32 %more, %a, %y; @%more bra SPIN{number};\n"
    return f"setp.ne.u32 %taken, %zero, {number + 1}; @%taken bra.uni OVER{number};\n{loop}OVER{number}:\n"


def ptx(layout: Layout, capability: Capability) -> str:
    breaks = sorted(
        [((n + 0.25) / layout.fetches, _fetch()) for n in range(layout.fetches)]
        + [((n + 0.5) / layout.branches, _branch(n)) for n in range(layout.branches)]
        + [((n + 0.75) / layout.calls, _call(n)) for n in range(layout.calls)]
    )
    body, written = [], 0
    for position, text in [*breaks, (1.0, "")]:
        count = round(position * layout.arithmetic / len(_CHAINS)) * len(_CHAINS) - written
        body += [_arithmetic(count), text]
        written += count
    return f""".version 8.0
.target sm_{min(capability[0], 9)}0
.address_size 64
{_function(layout.function) if layout.calls else ""}
.visible .entry {ENTRY}(.param .u64 zeros, .param .u32 passes, .param .u32 zero) {{
{_DECLARATIONS} .reg .b32 %left, %zero, %word; .reg .b64 %mine, %at; .reg .pred %more, %taken;
ld.param.u64 %mine, [zeros]; cvta.to.global.u64 %mine, %mine; ld.param.u32 %left, [passes]; ld.param.u32 %zero, [zero];
mov.u32 %word, %ctaid.x; shl.b32 %word, %word, 8; mov.u32 %a, %tid.x; add.u32 %word, %word, %a;
and.b32 %word, %word, {ZERO_WORDS - 1}; mul.wide.u32 %at, %word, 4; add.u64 %mine, %mine, %at;
cvt.rn.f32.u32 %a, %word; add.f32 %b, %a, 1.0; add.f32 %c, %a, 2.0; add.f32 %d, %a, 3.0;
fma.rn.f32 %x, %a, 1e-9, 0.5; fma.rn.f32 %y, %a, 1e-9, 1.0;
PASS: .pragma "nounroll";
{"".join(body)}
sub.u32 %left, %left, 1; setp.ne.u32 %more, %left, 0; @%more bra.uni PASS;
add.f32 %a, %a, %b; add.f32 %c, %c, %d; add.f32 %a, %a, %c;
setp.lt.f32 %more, %a, 0.0; @%more st.global.f32 [%mine], %a;
ret;
}}
"""


@cache
def cubin(layout: Layout, capability: Capability) -> bytes:
    return toolchain.assemble(ptx(layout, capability), capability)
