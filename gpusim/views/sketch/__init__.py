"""A sketch of a row's code, in the program's own names and its framework's words."""

import re
import textwrap
import tomllib
from pathlib import Path
from string import Template

from gpusim import rewrites
from gpusim.analysis.ranking import Row
from gpusim.rewrites.common import arguments, waits
from gpusim.rewrites.common.loops import work_loops
from gpusim.rewrites.common.structure import count_nodes, launches_in
from gpusim.views import wording
from gpusim.views.sketch import names
from gpusim.views.sketch.dialects import CUDA_C, DIALECTS, NUMBA
from gpusim.views.sketch.host_code import HostCode
from gpusim.views.sketch.kernel_code import merged_kernels
from gpusim.workload import Host, Launch, Readback, Repeat, Sync, Workload

RUNTIME = "calibration.runtime"
CAPTION = (
    "It will not run as it is: grid, block and the dots stand for what you have now. The counts are those of this "
    "run, so keep your own loops' limits and tests."
)
_PATTERNS = Path(__file__).with_name("patterns.toml")
_RUNTIME_NAMES = re.compile(
    r"(?<![\w.])(?:capture|capture_while|set_condition|Counter|RawLaunches|NativeLoop|wait_for_previous_kernel"
    r"|as_device_function|never_inlined|declare_launch|link_children|cupy_kernel|flat_arguments)(?=\()"
    r"|\b(?:FIRE_AND_FORGET|IN_ORDER)\b"
)
_WARP, _BLOCK, _THRESHOLD = 32, 256, 1024


def sketch(before: Workload, row: Row) -> str:
    """Empty if there is nothing to show, as for a redesign."""
    if not (row.rewrite and row.prediction):
        return ""
    after, kinds = row.prediction.workload, wording.kinds(row)
    stays_in_numba = before.launcher == "numba" and "launcher" in kinds and _suits_native_loop(after)
    language = before.launcher if stays_in_numba or before.launcher == "jax" else after.launcher
    parts = [_pattern(before, row, text, language) for text in row.rewrite]
    is_all_said = any("NativeLoop(" in part or "reduce-overhead" in part for part in parts)
    if dialect := DIALECTS.get(language):
        parts.insert(0, "\n".join(merged_kernels(before, after, NUMBA if dialect is NUMBA else CUDA_C)))
        now = HostCode(before, before, DIALECTS[before.launcher]).program()
        if (then := HostCode(before, after, dialect).program()) != now and not is_all_said:
            parts.append("\n".join(then))
    code = "\n\n".join(part.strip("\n") for part in parts if part)
    return f"from {RUNTIME} import {', '.join(used)}\n\n{code}" if (used := runtime_names(code)) else code


def runtime_names(code: str) -> list[str]:
    """What the code takes from `calibration.runtime`."""
    return sorted(set(_RUNTIME_NAMES.findall(code)))


def _main_loop(workload: Workload) -> Repeat:
    loops = [step for step in workload.steps if step in work_loops([step])]
    return max(loops, key=lambda loop: count_nodes([loop]), default=Repeat(1, workload.steps))


def _suits_native_loop(workload: Workload) -> bool:
    """Whether the main loop is one that `NativeLoop` can run: fixed launches, and at most a test."""
    loops = work_loops([_main_loop(workload)])
    steps = [step for loop in loops for step in loop.steps]
    return (
        workload.launcher == "cuda"
        and bool(loops)
        and len({launch.kernel for launch in launches_in(loops[-1].steps)}) == len(workload.launched())
        and all(isinstance(step, Launch | Repeat | Host | Sync | Readback) for step in steps)
        and not any(waits.waits_for(loop, "steers", "output") for loop in loops)
        and not arguments.changing(steps, "counter", "computed", "readback", "grid", "shape", "new", "swap")
    )


def _pattern(before: Workload, row: Row, text: str, language: str) -> str:
    assert row.prediction
    rewrite, options = rewrites.parse(text)
    patterns = tomllib.loads(_PATTERNS.read_text("utf-8")).get(rewrite.name, {})
    new_kernels = (one for name, one in row.prediction.workload.kernels.items() if name not in before.kernels)
    if rewrite.name == "fuse" and not any(kernel.library for kernel in new_kernels):
        return ""
    if rewrite.name == "launcher" and language == "cupy" and before.launcher != "numba":
        return ""
    if rewrite.name == "device-arrays":
        language = "numba"  # Only Numba converts arrays, whichever library makes most of the calls.
    elif language not in patterns and rewrite.name != "launcher":
        language = "cuda"  # CuPy's and PyTorch's users write their own kernels in CUDA C.
    if language not in patterns:
        return ""
    fields = _fields(before, row, (CUDA_C if language == "cuda" else NUMBA).comment)
    return Template(patterns[language]).safe_substitute(fields, **options)


def _fields(before: Workload, row: Row, comment: str) -> dict[str, object]:
    assert row.prediction
    after, loop = row.prediction.workload, _main_loop(before)
    launches = launches_in(loop.steps) or launches_in(before.steps)
    changed = [one for one in launches if after.kernels.get(one.kernel) != before.kernels[one.kernel]]
    first = (changed or launches or [Launch("kernel")])[0]
    options = {key: value for text in row.rewrite for key, value in rewrites.parse(text)[1].items()}
    tests = [step for step in waits.waits_for(loop, *waits.TESTS) if isinstance(step, Readback)]
    tested = names.identifier(tests[0].buffer or "error") if tests else ""
    own = HostCode(before, before, NUMBA).lines(
        [step for step in loop.steps if isinstance(step, Launch | Repeat)]
    )
    group = options.get("aggregate", "none")
    over_block, in_order = options.get("over") == "block", options.get("stream") == "null"
    return {
        "kernel": names.identifier(first.kernel),
        "parameters": ", ".join([*names.buffers([first]), "*others"]),
        "arguments": names.arguments([first]),
        "launches": textwrap.indent("\n".join(own), "    "),
        "count": loop.count,
        "stop": f"\nloop.stop_when({tested}, on_host, tolerance, every={options.get('every', 1)})"
        * bool(tests),
        "at": f" at {wording.places(row.at)}" if row.at else "",
        "mode": 'mode="reduce-overhead"' * ("reduce-overhead" in row.written_as),
        "threshold": _THRESHOLD,
        "block": _BLOCK,
        "group": _BLOCK if over_block else _WARP,
        "across_warps": " and shared memory" * over_block,
        "order": "IN_ORDER" if in_order else "FIRE_AND_FORGET",
        "child_stream": ", 0, cudaStreamFireAndForget" * (not in_order),
        "aggregated": f"  {comment} list these, and let one thread of the {group} launch for all"
        * (group != "none"),
    }
