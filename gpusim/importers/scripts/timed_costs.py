"""Replaces the profiled host times by those of the unprofiled run, which knows them for each piece of source."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from statistics import fmean

from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.library_calls import is_hidden
from gpusim.importers.scripts.long_loops import growth_within
from gpusim.importers.scripts.marking import timed_node
from gpusim.importers.scripts.nesting import Item, Loop, events_in
from gpusim.importers.scripts.profiled_costs import Cost
from gpusim.importers.scripts.source import Code, Node
from gpusim.importers.scripts.stamps import BUSY_CARD_SHARE, Call, TimedPart
from gpusim.profiles import Profile

# A call's time is what is left after its wait. After a long wait that is too unsure, so the profiled time bounds it.
_LONG_WAIT_SHARE = 0.5
_LEAST_RATIO, _MOST_RATIO = 0.8, 1.25

Executions = Mapping[Node, Sequence[Sequence[Event]]]


def executions_of(items: Sequence[Item], code: Code) -> Executions:
    """For each timed piece of source, the events of each of its executions."""
    timed = cache(partial(timed_node, code=code))

    def runs(siblings: Sequence[Item]) -> Iterator[list[Event]]:
        run: list[Event] = []
        for item in (one for whole in siblings for one in _opened(whole)):
            if isinstance(item, Loop):
                run = []
                for iteration in item.iterations:
                    yield from runs(iteration)
            elif (
                run and run[0].path.position == item.path.position and not (item.first and item.visit.direct)
            ):
                run.append(item)
            else:
                yield (run := [item])

    executions: dict[Node, list[list[Event]]] = defaultdict(list)
    for run in runs(items):
        executions[timed(run[0].path.position.node)].append(run)
    return executions


def _opened(item: Item) -> Iterable[Item]:
    return events_in([item]) if isinstance(item, Loop) and is_hidden(item) else [item]


def profiled_calls(executions: Executions, costs: Mapping[Event, Cost]) -> dict[Node, Call]:
    """A call can wait for all work since the last wait, or else for room in the queue."""
    longest_ns, backlog_ns, waits_ns = max(event.card_ns for event in costs), 0.0, {}
    for event in costs:
        backlog_ns += event.card_ns
        waits_ns[event] = (
            backlog_ns + 3 * event.card_ns if event.blocks_host or event.kind == "copy" else longest_ns
        )
        backlog_ns *= not event.blocks_host
    return {
        node: Call(
            fmean(sum(costs[event].call_ns + event.wait_ns for event in run) for run in runs)
            * growth_within(runs),
            2 * max(sum(waits_ns[event] for event in run) for run in runs),
            any(event.blocks_host for run in runs for event in run),
        )
        for node, runs in executions.items()
    }


def use_timed(
    costs: Mapping[Event, Cost], executions: Executions, timed: TimedPart, profile: Profile
) -> None:
    """Changes `costs`, which are in order of time."""
    blocking = {
        node for node, runs in executions.items() if any(one.blocks_host for run in runs for one in run)
    }
    times_ns = _mean_times_ns(timed, blocking, sum(event.card_ns for event in costs), profile)
    times_ns = {
        node: time_ns / growth_within(executions[node])
        for node, time_ns in times_ns.items()
        if node in executions
    }
    profiled_ns = {
        node: fmean(sum(costs[event].call_ns for event in run) for run in runs) or 1
        for node, runs in executions.items()
    }
    free = [node for node in executions if node in times_ns and node not in blocking]
    speed = sum(times_ns[one] * len(executions[one]) for one in free) / (
        sum(profiled_ns[one] * len(executions[one]) for one in free) or 1
    )
    speed = speed or 1.0

    def scale(node: Node, factor: float) -> None:
        for cost in (costs[event] for run in executions[node] for event in run):
            cost.call_ns, cost.leading_ns = cost.call_ns * factor, cost.leading_ns * factor

    for node in executions:
        scale(node, times_ns[node] / profiled_ns[node] if node in free else speed)
    for cost in costs.values():
        cost.before = {}
    issuing = _share_out_between(timed, executions, costs)
    _estimate_waits(costs, profile)
    for node in blocking & times_ns.keys():
        expected_ns = profiled_ns[node] * speed
        waited_ns = fmean(sum(costs[event].waited_ns for event in run) for run in executions[node])
        ratio = (times_ns[node] - waited_ns) / expected_ns
        is_sure = waited_ns <= _LONG_WAIT_SHARE * times_ns[node] and ratio > 0
        scale(node, ratio if is_sure else min(max(ratio, _LEAST_RATIO), _MOST_RATIO))
    for event, time_ns in issuing:
        costs[event].call_ns += time_ns
        costs[event].leading_ns += time_ns


def _mean_times_ns(
    timed: TimedPart, blocking: set[Node], card_ns: float, profile: Profile
) -> dict[Node, float]:
    """Where the card sets the pace, launches come to wait for room in the queue, so only the first ones count."""
    is_card_busy = card_ns > BUSY_CARD_SHARE * timed.time_ns
    times_ns: dict[Node, list[float]] = defaultdict(list)
    queued = 0
    for node, time_ns in timed.calls:
        queued = 0 if node in blocking else queued + 1
        if not is_card_busy or queued < profile["launch_queue_depth"] / 2 or node not in times_ns:
            times_ns[node].append(time_ns)
    return {node: fmean(times) for node, times in times_ns.items()}


def _share_out_between(
    timed: TimedPart, executions: Executions, costs: Mapping[Event, Cost]
) -> list[tuple[Event, float]]:
    """Gives the script's own work to the events beside it, and returns the time that only leads up to each call.

    Work between a rare call and a frequent one, as after fetching a checkpoint, belongs to the rare one.
    """
    counts = Counter(node for node, _ in timed.calls if node in executions)
    issuing = []
    for (earlier, later), between in timed.between.items():
        beside = [node for node in (later, earlier) if node in counts and node is not None]
        if not beside:
            continue
        owner = min(beside, key=counts.__getitem__)
        for run in executions[owner]:
            own_ns = costs[run[0]].before if owner is later else costs[run[-1]].after
            for node, time_ns in between.own_ns.items():
                own_ns[node] = own_ns.get(node, 0) + time_ns / counts[owner]
        preparing_ns = max(0.0, between.preparing_ns / counts[beside[0]])
        issuing += [(run[0], preparing_ns) for run in executions[beside[0]]]
        follows_wait = (
            earlier is not None and earlier in counts and executions[earlier][0][-1].kind == "readback"
        )
        owner = beside[-1] if follows_wait else beside[0]
        each_ns = max(0.0, between.issuing_ns / counts[owner])
        for run in executions[owner]:
            if follows_wait:
                costs[run[-1]].trailing_ns += each_ns
            else:
                issuing.append((run[0], each_ns))
    return issuing


def _estimate_waits(costs: Mapping[Event, Cost], profile: Profile) -> None:
    """How long each blocking call waited for kernels in the unprofiled run, had they run one after another."""
    latency_ns, gap_ns = 1e3 * profile["launch_latency"], 1e3 * profile["kernel_gap"]
    ahead_ns = 0.0  # the card's work that is left, as the host sees it
    for event, cost in costs.items():
        ahead_ns -= sum(cost.before.values())
        if event.blocks_host:
            own_ns = event.card_ns if event.kind == "launch" else 0
            cost.waited_ns, ahead_ns = max(0, ahead_ns - cost.leading_ns) + own_ns, 0
        else:
            ahead_ns -= cost.call_ns
            if event.card_ns:
                ahead_ns = max(ahead_ns + gap_ns, latency_ns) + event.card_ns
        ahead_ns -= sum(cost.after.values())
