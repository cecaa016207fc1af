"""Calling a function where it was inlined, and the reverse."""

from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.words import listed
from gpusim.units import parse_bytes, show_size
from gpusim.workload import Workload


def outline(workload: Workload, profile: Profile) -> Outcome:
    return _move_function(workload, profile, "inlined", "called")


def inline(workload: Workload, profile: Profile) -> Outcome:
    return _move_function(workload, profile, "called", "inlined")


def _move_function(workload: Workload, profile: Profile, before: str, after: str) -> Outcome:
    changed, sizes = {}, []
    for name, kernel in workload.kernels.items():
        if (function := getattr(kernel, before)) and not kernel.library:
            size_bytes, code_bytes = parse_bytes(function.size), parse_bytes(kernel.code_size)
            forms = {
                "inlined": function.sites * size_bytes,
                "called": size_bytes + function.sites * int(profile["call_site_size"]),
            }
            new_bytes = max(0, code_bytes - forms[before]) + forms[after]
            changed[name] = kernel.changed(code_size=new_bytes, **{before: None, after: function})
            sizes.append(f"{show_size(code_bytes)} to {show_size(new_bytes)}")
    if not changed:
        raise NotPossible(f"no kernel of your own is described as having a function that is {before}")
    verb = "keep the function out of line (noinline)" if after == "called" else "inline the function"
    text = f"{verb} in {listed(list(changed))}: the code goes from {sizes[0]}"
    draft = Draft(workload)
    draft.kernels.update(changed)
    draft.concerns(changed.values())
    draft.check("the same function runs, so results differ by rounding at most", True)
    draft.assume("registers stay the same, and inlining saves no instructions but the calls")
    if any(getattr(kernel, after).stack is None for kernel in changed.values()):
        draft.assume(
            "a call passes everything in registers and holds up no loads; if `ptxas -v` shows a stack frame "
            "for the called form, give its size as the function's `stack`"
        )
    return draft.outcome(text)


OUTLINE = Rewrite(
    "outline",
    outline,
    summary="call a device function instead of inlining it",
    example="inlined_function.outline",
    effort=1,
)
INLINE = Rewrite(
    "inline", inline, summary="inline a device function", example="inlined_function.inline", effort=1
)
