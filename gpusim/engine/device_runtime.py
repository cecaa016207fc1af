"""The device runtime: launches made by kernels, the order of their streams, and the pool that holds them."""

import math
from collections import deque
from collections.abc import Hashable
from functools import lru_cache

from gpusim.cost import memory
from gpusim.engine.clock import DEVICE_LAUNCHES, KERNELS, PS_PER_US, Clock, Stamp, delay, picoseconds
from gpusim.engine.grid_manager import Grid, GridManager
from gpusim.engine.limits import MOST_DESCENDANTS
from gpusim.engine.meter import Meter
from gpusim.engine.operations import CHILDRENS_LANE, Children, GridOperation
from gpusim.errors import GpusimError, NotPossible
from gpusim.profiles import Profile

MOST_PENDING = 2**24
# Children of one parent are simulated in this many batches at most; their own children in fewer.
_BATCHES = 16
# An average count is kept in thousandths, so that what is left over repeats exactly.
_PARTS_OF_A_CHILD = 1000
_POOL_UNIT = 1024
Generations = dict[tuple[str, int], int]


class DeviceRuntime:
    """One server that every launch from the device goes through.

    `limit` is the size of the pool, and `traffic_bytes` the most that a parent or a child moves.
    """

    def __init__(
        self,
        clock: Clock,
        meter: Meter,
        profile: Profile,
        grids: GridManager,
        limit: int | None,
        traffic_bytes: int,
    ) -> None:
        self.clock, self.meter, self.profile, self.grids = clock, meter, profile, grids
        self.limit = limit or int(profile["pending_launch_limit"])
        # The runtime goes through its whole pool, so a larger one slows all that it does.
        further = max(0.0, self.limit - profile["pending_launch_limit"]) / _POOL_UNIT
        evicted = memory.missed(traffic_bytes, profile)
        slowdown = (1 + further * profile["pool_scan"]) * (1 + evicted * profile["runtime_evicted"])
        self.service_us = profile["child_service"] + further * profile["child_service_pool"]
        self.service_us *= 1 + evicted * profile["child_service_evicted"]
        doublings = math.log2(max(1.0, self.limit / profile["pending_launch_limit"]))
        self.ordered_us = profile["child_service_ordered"] + doublings * profile["child_service_ordered_pool"]
        self.burst_us = profile["child_burst"] * slowdown
        self.call = delay(DEVICE_LAUNCHES, profile["device_launch_call"])
        self.latency, self.gap, self.tail_latency, self.finish = (
            delay(DEVICE_LAUNCHES, profile[name] * slowdown)
            for name in ("child_latency", "child_gap", "tail_latency", "family_finish")
        )
        # A program asks for the same few, again and again.
        self.service = lru_cache(maxsize=1024)(self._service)
        self.free_at: Stamp = 0
        self.burst = self.pending = self.most_pending = 0
        self.left_over: dict[Children, int] = {}

    def adopt(self, grid: Grid) -> None:
        """Takes on the launches of a grid that is nobody's child."""
        grid.family = Family(self, grid, {})

    def serve(self, count: int, ordered: bool = False) -> Stamp:
        """When the last of `count` children, whose calls start now, can start."""
        called = self.clock.now + self.call
        if called > self.free_at:
            self.free_at, self.burst = called, 0
        before, self.burst = self.burst, self.burst + count
        self.free_at += self.service(before, self.burst)
        if ordered:
            self.free_at += delay(DEVICE_LAUNCHES, (self.burst - max(1, before)) * self.ordered_us)
        return self.free_at + self.latency

    def make_way(self, batch: GridOperation) -> None:
        """The runtime itself runs on the SMs, so it serves nothing while children fill them."""
        filling_us = batch.wave_ps * batch.blocks / batch.slots / PS_PER_US
        self.free_at += delay(KERNELS, filling_us * self.profile["child_blocking"])

    def turn(self, streams: int) -> Stamp:
        """From the end of one child in each of so many streams until the next ones start."""
        gap_us = picoseconds(self.gap) / PS_PER_US + self.profile["child_gap_crowded"] * (1 - 1 / streams)
        serving_us = (streams - 1) * (self.service_us + self.ordered_us)
        return delay(DEVICE_LAUNCHES, math.hypot(gap_us, serving_us))

    def _service(self, before: int, after: int) -> Stamp:
        """The first child of a burst costs only the latency; the next ones cost most, and then less and less."""
        low, high, size = max(0, before - 1), after - 1, self.profile["child_burst_size"]
        burst_us = self.burst_us * size * (math.exp(-low / size) - math.exp(-high / size))
        return delay(DEVICE_LAUNCHES, (high - low) * self.service_us + burst_us)

    def hold(self, count: int) -> None:
        self.pending += count
        self.most_pending = max(self.most_pending, self.pending)
        if self.pending > MOST_PENDING:
            raise NotPossible(
                f"more than {MOST_PENDING:,} device launches would be pending at once; no card holds that"
            )

    def how_many(self, entry: Children, parents: float) -> int:
        parts = self.left_over.get(entry, _PARTS_OF_A_CHILD // 2) + round(
            entry.count * parents * _PARTS_OF_A_CHILD
        )
        count, self.left_over[entry] = divmod(parts, _PARTS_OF_A_CHILD)
        return count

    def check_pool(self) -> None:
        if self.most_pending > self.limit:
            raise NotPossible(
                f"up to {self.most_pending:,} device launches are pending at once, and those past the limit of "
                f"{self.limit:,} fail on the card; set pending_launch_limit = {sufficient_limit(self.most_pending)}"
            )

    def state(self) -> Hashable:
        serving = (self.free_at - self.clock.now, self.burst) if self.free_at >= self.clock.now else None
        return self.pending, serving, tuple(self.left_over.values())


def sufficient_limit(pending: int) -> int:
    return 1 << pending.bit_length()


def _outgrows_limit(entry: Children) -> bool:
    """Whether a kernel that launches itself, several times into one stream, is sure to have too many descendants."""
    if entry.stream not in ("null", "tail") or not entry.depth:
        return False
    if all(own.key != entry.key for own in entry.kernel.children):
        return False
    in_a_row = entry.count // entry.kernel.blocks
    return in_a_row > 1 and entry.depth > math.log(MOST_DESCENDANTS, in_a_row)


class Family:
    """A grid that launches children. It is complete when its blocks, its children and then its tails are."""

    def __init__(
        self, runtime: DeviceRuntime, grid: Grid, generations: Generations, batches: int = _BATCHES
    ) -> None:
        self.grid, self.generations, self.batches = grid, generations, batches
        self.runtime, self.clock = runtime, runtime.clock
        self.unfinished = 1
        self.has_children = False
        self.tails: list[_Child] = []
        self.founder: Family = grid.owner.family.founder if isinstance(grid.owner, _Child) else self
        self.descendants = 0

    def begin(self) -> None:
        parent, copies = self.grid.operation, self.grid.copies
        batches = [
            (after, _Child(self, operation, grids * copies, operation.blocks * copies))
            for after, grids, operation in parent.offloaded
        ]
        if parent.offloads_in_order and batches:
            batches[0][1].followers = deque(child for _, child in batches[1:])
            del batches[1:]
        for after, child in batches:
            self.unfinished += 1
            self.clock.at(self.clock.now + after, child.offload)

    def blocks_worked(self, width: int, depth: int) -> Stamp:
        operation, runtime = self.grid.operation, self.runtime
        if operation.sequence:
            return self._launch_in_order(operation.sequence)
        calls, blocks = 0, width * depth
        for entry in operation.children:
            if entry.depth is None or self.generations.get(entry.key, 0) < entry.depth:
                count = runtime.how_many(entry, blocks / operation.blocks)
                if count:
                    self._launch(entry, count, blocks)
                calls += count
        if calls <= depth:
            return runtime.call * calls
        crowd_us = (calls - depth) * runtime.profile["device_launch_rate"]
        return runtime.call * depth + delay(DEVICE_LAUNCHES, crowd_us)

    def _launch_in_order(self, sequence: list[GridOperation]) -> Stamp:
        """One thread launches each kernel into its NULL stream, and last its own successor."""
        children = [_Child(self, operation, 1, operation.blocks) for operation in sequence]
        for number, child in enumerate(children, 1):
            child.ready = self.clock.now + self.runtime.call * number + self.runtime.latency
        self.runtime.hold(len(children))
        self._run_in_order(children)
        return self.runtime.call * (len(children) + 1)

    def _launch(self, entry: Children, count: int, blocks: int) -> None:
        self.runtime.hold(count)
        generations = self.generations
        if entry.depth is not None:
            generations = {**generations, entry.key: generations.get(entry.key, 0) + 1}
        # Each block has a NULL stream of its own, and each grid one tail stream.
        side_by_side = {"null": blocks, "tail": self.grid.copies}.get(entry.stream, count)
        in_order = entry.stream == "tail" or count > side_by_side
        parts = math.ceil(count / side_by_side) if in_order else min(count, self.batches)
        self._count_descendants(parts, entry)
        children = []
        for part in range(parts):
            copies = count * (part + 1) // parts - count * part // parts
            child = _Child(self, entry.kernel, copies, copies * entry.kernel.blocks)
            child.generations, child.batches = generations, max(1, self.batches // parts)
            if entry.stream != "tail" and not (in_order and part):
                child.ready = self.runtime.serve(copies, entry.stream == "null")
            children.append(child)
        if entry.stream == "tail":
            self.tails += children
        elif in_order:
            self._run_in_order(children)
        else:
            for child in children:
                self._run_in_order([child])

    def _count_descendants(self, batches: int, entry: Children) -> None:
        self.founder.descendants += batches
        if self.founder.descendants > MOST_DESCENDANTS or (self.founder is self and _outgrows_limit(entry)):
            raise GpusimError(
                f"children: one launch has more than the limit of {MOST_DESCENDANTS:,} descendants that run one "
                "after another; lower their count or depth"
            )

    def _run_in_order(self, children: list["_Child"], pause: Stamp = 0) -> None:
        self.unfinished += 1
        self.has_children = True
        if len(children) > 1:
            children[0].followers = deque(children[1:])
        children[0].start(self.clock.now + pause)

    def finished(self) -> None:
        self.unfinished -= 1
        if self.unfinished:
            return
        owner = self.grid.owner
        if self.tails:
            if isinstance(owner, _Child):
                owner.release()  # A tail launch takes its parent's place, so a chain of them has no limit.
            tails, self.tails = self.tails, []
            self._run_in_order(tails, self.runtime.tail_latency)
        else:
            waits = self.has_children and not (isinstance(owner, _Child) or self.grid.operation.sequence)
            self.clock.at(self.clock.now + (self.runtime.finish if waits else 0), self._complete)

    def _complete(self) -> None:
        self.grid.owner.finished()

    def state(self) -> Hashable:
        if self.founder is not self:
            return object()  # Grandchildren at work are never taken for earlier ones.
        tails = tuple(tail.summary() for tail in self.tails)
        return self.grid.operation, self.unfinished, self.has_children, tails, self.grid.owner.state()


class _Child:
    """A batch of children, and those that follow it in its stream."""

    lane, alone = CHILDRENS_LANE, False

    def __init__(self, family: Family, operation: GridOperation, copies: int, blocks: int) -> None:
        self.family, self.operation, self.copies, self.blocks = family, operation, copies, blocks
        self.held = copies
        self.ready: Stamp | None = None
        self.generations, self.batches = family.generations, 1
        self.followers: deque[_Child] | None = None

    def offload(self) -> None:
        runtime = self.family.runtime
        runtime.hold(self.copies + sum(follower.copies for follower in self.followers or ()))
        self.family.has_children = True
        self.start(runtime.serve(self.copies, self.family.grid.operation.offloads_in_order))
        runtime.make_way(self.operation)

    def start(self, earliest: Stamp) -> None:
        runtime = self.family.runtime
        runtime.meter.operations += 1
        grid = Grid(runtime.grids, self.operation, self, self.copies, self.blocks)
        if self.operation.launches:
            grid.family = Family(runtime, grid, self.generations, self.batches)
        start = earliest if self.ready is None else max(earliest, self.ready)
        runtime.clock.at(start + self.operation.fixed, grid.arrive)

    def release(self) -> None:
        self.family.runtime.pending -= self.held
        self.held = 0

    def finished(self) -> None:
        self.release()
        if self.followers:
            follower = self.followers.popleft()
            follower.followers = self.followers
            runtime = self.family.runtime
            follower.start(runtime.clock.now + runtime.turn(follower.copies))
        else:
            self.family.finished()

    def summary(self) -> Hashable:
        due = None if self.ready is None else max(0, self.ready - self.family.clock.now)
        return (
            self.operation,
            self.copies,
            self.blocks,
            self.held,
            due,
            tuple(self.generations.items()),
            self.batches,
        )

    def state(self) -> Hashable:
        return self.summary(), tuple(one.summary() for one in self.followers or ()), self.family.state()
