"""How long blocks of uneven work take. One rule serves every form of a loop, and its children too.

A block waits for its longest thread, whose steps follow each other. It also shares the SM's schedulers and L1 with its
neighbours, for as long as those last, and L2 with all other blocks. It takes a smooth maximum of these times.
"""

from typing import NamedTuple

import numpy as np

from gpusim.cost.occupancy import ceil_div
from gpusim.cost.uneven import Amounts, Division, Work
from gpusim.cost.waves import Placement
from gpusim.profiles import Profile


class Rates(NamedTuple):
    """A thread waits `round_us` for each row that it takes on, and `step_us` for each step. Where each thread has a
    row of its own, a step takes `crowded_us` more for as long as the others in its warp are busy too.

    An SM is busy `warp_us` with each of a block's rounds and warps, and `issue_us` with a warp's step, or
    `diverging_us` more if its threads are busy. Its L1 is busy `cache_us` with an item. Handing a long loop on adds
    `handing_us` to a block. If all SMs use L2 at once, each needs `gather_us` for an item.
    """

    round_us: float = 0.0
    step_us: float = 0.0
    crowded_us: float = 0.0
    warp_us: float = 0.0
    issue_us: float = 0.0
    diverging_us: float = 0.0
    cache_us: float = 0.0
    gather_us: float = 0.0
    handing_us: float = 0.0


class Schedule(NamedTuple):
    """When each entry of the work starts, how long the grid takes, a block's mean time, and how long an SM is busy."""

    starts_us: Amounts
    length_us: float
    block_us: float
    busy_us: float


def schedule(division: Division, rates: Rates, warps: int, place: Placement, profile: Profile) -> Schedule:
    """For blocks of `warps` warps each."""
    work, blocks = division.work, min(place.blocks, len(division.work.steps) * division.each)
    sms, sharpness, place = profile["sm_count"], profile["item_sharpness"], place._replace(blocks=blocks)
    company = profile["crowded_share"] * profile["warp_size"]

    def occupying(of: Work) -> Amounts:
        issuing_us = of.rounds * warps * rates.warp_us + of.warp_steps * rates.issue_us
        if rates.diverging_us:
            issuing_us += np.minimum(of.warp_steps, of.items / company) * rates.diverging_us
        return np.hypot(issuing_us, of.items * rates.cache_us)

    own_us = occupying(work)
    mean_us, mean_steps = float(own_us.mean()), float(work.steps.mean())
    gathering_us = float(work.items.mean()) * rates.gather_us / sms

    def lengths(of: Work, resident: int) -> Amounts:
        waiting_us = of.rounds * rates.round_us + of.steps * rates.step_us
        if rates.crowded_us:
            waiting_us += np.minimum(of.steps, (of.items - of.steps) / (company * warps)) * rates.crowded_us
        using_us = own_us if of is work else occupying(of)
        # The part of a block's life in which its neighbours are still there.
        part = np.minimum(1, (profile["neighbours_stay"] * mean_steps + 1) / (of.steps + 1))
        sharing_us = part * using_us + (ceil_div(resident, sms) - 1) * mean_us
        sharing_us = np.hypot(sharing_us, resident * gathering_us)
        both_us = _smooth_max(part * waiting_us, sharing_us, sharpness)
        both_us += (1 - part) * _smooth_max(waiting_us, using_us, sharpness)
        return both_us + np.minimum(of.handed, 1) * rates.handing_us

    lengths_us = lengths(work, place.full_wave)
    if len(lengths_us) == 1:
        length_us = place.length_us(float(lengths_us[0]), float(lengths(work, place.last_wave)[0]))
    starts_us = _starts_us(lengths_us, division.each, place)
    if len(lengths_us) > 1:
        worst_us = lengths_us if division.worst is work else lengths(division.worst, place.full_wave)
        length_us = float((starts_us + worst_us).max())
    busy_us = blocks * max(mean_us / sms, gathering_us)
    return Schedule(starts_us, length_us, float(lengths_us.mean()), busy_us)


def _smooth_max(one: Amounts, other: Amounts, sharpness: float) -> Amounts:
    larger = np.maximum(one, other)
    ratio = np.minimum(one, other) / np.maximum(larger, np.finfo(float).tiny)
    found: Amounts = larger * (1 + ratio**sharpness) ** (1 / sharpness)
    return found


def _starts_us(lengths_us: Amounts, each: int, place: Placement) -> Amounts:
    """When the last block of each run starts."""
    before = np.minimum(np.arange(1.0, len(lengths_us) + 1) * each, place.blocks) - 1
    dispatched_us: Amounts = before * place.dispatch_us
    if place.waves == 1:
        return dispatched_us
    if len(lengths_us) == 1:
        return dispatched_us.clip((place.waves - 1) * (float(lengths_us[0]) + place.turnaround_us))
    if each == 1:
        from gpusim.cost.block_scheduling import start_times_us

        starts_us: Amounts = start_times_us(lengths_us, place.slots, place.dispatch_us, place.turnaround_us)
        return starts_us
    # Among so many blocks, slots come free at a steady rate. Those of the first wave are free at once.
    turns_us = np.maximum((lengths_us + place.turnaround_us) / place.slots, place.dispatch_us) * each
    free_us: Amounts = np.interp(before - place.slots / 2, before, turns_us.cumsum(), left=0)
    return np.maximum(dispatched_us, free_us)
