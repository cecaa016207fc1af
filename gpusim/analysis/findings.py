"""Warnings that go with an answer."""

import math
from collections.abc import Iterable, Sequence

from gpusim.analysis.moving import needs_other_library_kernel
from gpusim.cost import doubles
from gpusim.cost.occupancy import ceil_div
from gpusim.cost.pricing import Pricer
from gpusim.cost.scaling import counts_of
from gpusim.cost.waves import place
from gpusim.engine import Run
from gpusim.errors import shorten
from gpusim.profiles import Profile, profile_names
from gpusim.profiles.matching import built_in_named
from gpusim.profiles.names import is_of_card
from gpusim.rewrites.common.loops import work_loops
from gpusim.rewrites.common.words import listed
from gpusim.units import parse_bytes, parse_us, show_time
from gpusim.workload import Copy, Kernel, Workload

TOO_SLOW = "no likely host brings the model below"
MOVED, ESTIMATE = "The program is moved", "an estimate, not calibrated"
_FAR_APART = 1.5
_WORTH_NARROWING = 1.1
_SLOW_AT_DOUBLES, _OTHER_DOUBLES = 8, 4
_NEARLY_FULL = 0.8
_NOTABLE_SHARE = 0.01
# Even the lightest real work makes a grid this much slower than its blocks' dispatch alone.
_EMPTY_MARGIN = 1.02
_LARGE_GRID_WAVES = 8


def about_input(workload: Workload, profile: Profile, is_anchored: bool | None) -> list[str]:
    """`is_anchored` is None where the input is only described, and no time is predicted from it."""
    warnings = [*workload.notes, *about_hosts(profile)]
    if workload.measured_on and not is_of_card(profile, workload.measured_on):
        link = " and the link's speed" if workload.h2d_gb_s or workload.d2h_gb_s else ""
        link += ", like the delays around a wait," if workload.round_trip or workload.copy_handover else ""
        anchor = " The measured time is assumed to hold on this profile too." if is_anchored else ""
        own = built_in_named(workload.measured_on)
        hint = (
            f" To scale the program from the {own.name} instead, give --on {profile.name} and no --profile."
            if own and profile.name in profile_names()
            else ""
        )
        warnings.append(
            f"The times come from {shorten(workload.measured_on)}, but the profile is {profile.name}. Kernel "
            f"durations{link} are taken from that card; gaps between kernels, occupancy and the rest "
            f"come from the profile.{anchor}{hint}"
        )
    if not (workload.profiled or workload.observed) and any(
        isinstance(step, Copy) and step.direction == "d2h" and not step.pinned and not step.kept
        for loop in work_loops(workload.steps)
        for step in loop.steps
    ):
        warnings.append(
            "The host waits for a copy to pageable memory in a loop, and no rewrite moves that copy. Write it as a "
            '`readback` with a `use`, such as "convergence" or "output", so that more rewrites apply.'
        )
    if workload.profiled and is_anchored is False:
        warnings.append(
            "A profiler slows the host by up to 4 times, which inflates every speedup. Its usual overhead has been "
            "subtracted. For narrower intervals, time the program with no profiler and give that as --measured."
        )
    return warnings


def about_estimates(profiles: Iterable[Profile]) -> list[str]:
    names = list(dict.fromkeys(profile.name for profile in profiles if not profile.calibrated))
    if not names:
        return []
    subject = f"The {names[0]} profile is" if len(names) == 1 else f"Each of {', '.join(names)} is"
    return [
        f"{subject} {ESTIMATE}: its figures are published or assumed, so treat the answer as a "
        "rough guide. `gpusim calibrate` measures a real card."
    ]


def about_move(workload: Workload, profile: Profile, cards: Sequence[Profile]) -> list[str]:
    warnings, kernels = [], workload.kernels.items()
    has_uncounted = any(
        one.duration and (one.counted is None or one.counted.doubles is None) for _, one in kernels
    )
    factors = {card.name: doubles.slowdown(card) / doubles.slowdown(profile) for card in cards}
    furthest, factor = max(factors.items(), key=lambda pair: abs(math.log(pair[1])))
    if has_uncounted and not 1 / _OTHER_DOUBLES < factor < _OTHER_DOUBLES:
        warnings.append(
            f"Kernels are scaled as if they used float32; one that computes in float64 may be up to "
            f"{max(factor, 1 / factor):.0f} times {'slower' if factor > 1 else 'faster'} on the {furthest} than "
            "predicted."
        )
    for card in cards:
        if names := [name for name, one in kernels if needs_other_library_kernel(one, card)]:
            warnings.append(
                f"The {card.name} has too little shared memory for {listed(names)}. The library would choose "
                "another kernel there, which is taken to scale like this one."
            )
    return [
        *warnings,
        f"{MOVED} from the {profile.name}: the card and its PCIe link change, but not the host.",
    ]


def about_doubles(workload: Workload, card: Profile, pricer: Pricer) -> list[str]:
    if doubles.slowdown(card) < _SLOW_AT_DOUBLES:
        return []
    kernels = {name: workload.whole(name) for name in workload.launched()}
    names = [
        name
        for name, kernel in kernels.items()
        if 2 * doubles.grid_us(kernel, card) > pricer.price(kernel).duration_us
    ]
    if not names:
        return []
    return [
        f"Double-precision arithmetic takes most of the time of {listed(names)}: this card does it "
        f"{doubles.slowdown(card):.0f} times slower than single precision. If float32 is enough, use it for the "
        "arrays and the constants; in Numba, a plain 0.5 is a float64."
    ]


def about_scaling(workload: Workload, scaling: tuple[float, float]) -> list[str]:
    """`scaling` is how far the time may lie below and above its estimate, as logarithms."""
    if scaling[1] - scaling[0] < math.log(_WORTH_NARROWING):
        return []
    open_ones = {
        name: kernel
        for name, kernel in workload.kernels.items()
        if kernel.duration
        and not (counts_of(kernel) or kernel.flops or kernel.block_time or kernel.items is not None)
    }
    if not open_ones:
        return []
    longest_first = sorted(open_ones, key=lambda name: -parse_us(open_ones[name].duration or "0 us"))
    facts = "a thread's instructions and loads (counted)"
    if not all(kernel.traffic_bytes for kernel in open_ones.values()):
        facts = f"bytes_read, bytes_written and {facts}"
    return [
        f"It is not known what limits the speed of {listed(longest_first)}, so the estimate lies midway between "
        f"scaling fully with the card and hardly scaling at all. To narrow that, give {facts}; `gpusim study` finds "
        "them for Numba kernels."
    ]


def about_hosts(profile: Profile) -> list[str]:
    systems, warnings = [machine.get("os", "") for machine in profile.machines], []
    if any(system.startswith("Windows") for system in systems):
        warnings.append(
            "This profile was measured on Windows, whose driver batches launches; that is not modelled."
        )
    if any(system.endswith("(WSL)") for system in systems):
        warnings.append(
            "This profile was measured under WSL, where launches go through the Windows driver; that is not modelled."
        )
    if profile.is_quick:
        warnings.append(
            f"The {profile.name} profile is partly an estimate: a quick calibration measures only calls, copies and "
            "the gaps between kernels. `gpusim calibrate` measures the rest."
        )
    return warnings


def about_anchoring(measured_us: float, unanchored_us: float, reached_us: float) -> list[str]:
    times = f"The measured {show_time(measured_us)} is far from the model's own {show_time(unanchored_us)}"
    if reached_us > measured_us * 1.01:
        return [
            f"{times}, and {TOO_SLOW} {show_time(reached_us)}. Check the durations, the "
            "iteration count, and that the measurement waited for the card."
        ]
    if reached_us < measured_us * 0.95:
        return [
            f"{times}; {show_time(measured_us - reached_us)} is unexplained, and is taken to stay after a rewrite. "
            "Check that the workload is complete and that the measurement leaves out start-up and compilation."
        ]
    if not 1 / _FAR_APART < measured_us / max(unanchored_us, 1e-9) < _FAR_APART:
        return [f"{times}; the host's speed has been changed to match. `gpusim calibrate` would measure it."]
    return []


def about_run(workload: Workload, profile: Profile, run: Run, timed_on: Profile) -> list[str]:
    warnings = about_kernels(workload, timed_on)
    limit = workload.pending_launch_limit or profile["pending_launch_limit"]
    if run.most_pending_launches > _NEARLY_FULL * limit:
        warnings.append(
            f"Up to {run.most_pending_launches:,} device launches are pending at once, close to the limit of "
            f"{limit:,.0f}, past which launches fail."
        )
    if run.full_queue_us > _NOTABLE_SHARE * run.time_us:
        warnings.append(
            f"The host fills the launch queue ({profile['launch_queue_depth']:,.0f} commands), and its calls then "
            f"block for {show_time(run.full_queue_us)} in all. They look slow, but are only waiting for the card."
        )
    return warnings


def about_kernels(workload: Workload, profile: Profile) -> list[str]:
    kernels = {name: workload.whole(name) for name in workload.launched()}
    timed_here = not workload.measured_on or is_of_card(profile, workload.measured_on)
    warnings = [
        too_good_to_be_true(name, reason)
        for name, kernel in kernels.items()
        if (reason := _looks_empty(kernel, profile, timed_here))
    ][:5]
    if names := [name for name, kernel in kernels.items() if _has_tiny_blocks(kernel, profile)]:
        warnings.append(
            f"The blocks of {listed(names)} have fewer threads than a warp, and there are very many of them. "
            "Blocks of 128 or 256 threads may gain more than any rewrite here, for less work."
        )
    if workload.launcher == "numba":
        if names := [name for name, kernel in kernels.items() if kernel.arguments.host_arrays]:
            warnings.append(
                f"Numba copies host arrays in and out, and waits, at every launch of {listed(names)}."
            )
        if names := [name for name, kernel in kernels.items() if kernel.arguments.foreign_arrays]:
            warnings.append(f"Numba converts another library's arrays at every launch of {listed(names)}.")
    return warnings


def _has_tiny_blocks(kernel: Kernel, profile: Profile) -> bool:
    is_small = not kernel.library and kernel.threads_per_block < profile["warp_size"]
    return is_small and place(kernel, profile).waves >= _LARGE_GRID_WAVES


def too_good_to_be_true(name: str, reason: str) -> str:
    return (
        f"Too good to be true? {shorten(name)} {reason}. The compiler has probably removed its work: check that it "
        "writes its result."
    )


def _looks_empty(kernel: Kernel, profile: Profile, timed_here: bool) -> str | None:
    """A duration from another card says nothing beside this card's empty grid."""
    if kernel.stages or kernel.timed_as or kernel.library:
        return None
    code_bytes = parse_bytes(kernel.code_size)
    if 0 < code_bytes <= profile["empty_code_size"] and kernel.blocks > 1 and not kernel.instructions:
        return f"has {code_bytes} bytes of code, no more than an empty kernel"
    if kernel.duration is None or not timed_here or kernel.blocks < profile["sm_count"]:
        return None
    placed = place(kernel, profile)
    if ceil_div(kernel.blocks, placed.slots) < _LARGE_GRID_WAVES:
        return None
    empty_us, duration_us = profile["empty_kernel"] + placed.length_us(0, 0), parse_us(kernel.duration)
    if duration_us <= empty_us * _EMPTY_MARGIN:
        return (
            f"takes {show_time(duration_us)}, and {kernel.blocks:,} empty blocks take {show_time(empty_us)}"
        )
    return None
