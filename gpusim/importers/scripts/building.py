"""Writes a script's folded events as the kernels and steps of a workload."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from statistics import fmean, median_low

from msgspec.structs import replace

from gpusim.engine import simulate
from gpusim.importers.scripts.bounds import reached_its_bound
from gpusim.importers.scripts.buffers import Buffer, Buffers
from gpusim.importers.scripts.changes import changes_of
from gpusim.importers.scripts.children import with_children
from gpusim.importers.scripts.dataflow import Dataflow, is_independent
from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.folding import Folded, Slot, slots_in
from gpusim.importers.scripts.host_use import HostUse, is_download
from gpusim.importers.scripts.kernel_facts import CompiledFacts, LaunchFacts
from gpusim.importers.scripts.kernels import argument_counts, operator_name, owners_names, with_facts
from gpusim.importers.scripts.library_calls import used_by_libraries
from gpusim.importers.scripts.long_loops import LaterCalls
from gpusim.importers.scripts.mapped_memory import host_may_use_mapped
from gpusim.importers.scripts.observation import Observation
from gpusim.importers.scripts.outline import Outline
from gpusim.importers.scripts.profiled_costs import Cost
from gpusim.importers.scripts.readbacks import use_of
from gpusim.importers.scripts.source import Node
from gpusim.importers.traces import kernel_table
from gpusim.importers.traces.actions import Action
from gpusim.importers.traces.building import graph_steps, graph_uses
from gpusim.importers.traces.joining import READBACK_BYTES
from gpusim.importers.traces.names import blocker
from gpusim.importers.traces.timeline import NumbaLaunch, Operation
from gpusim.importers.traces.unseen import UNSEEN_KERNEL
from gpusim.profiles import Profile
from gpusim.units import time_text
from gpusim.workload import (
    Change,
    Copy,
    Graph,
    Host,
    Kernel,
    Launch,
    Memset,
    Readback,
    Record,
    Repeat,
    Step,
    Sync,
    Wait,
    Workload,
)
from gpusim.workload.steps import MAIN_STREAM, WHOLE_DEVICE

_LEAST_HOST_NS = 300
_LEAST_WAIT_NS = 5_000
_ASSIGNED_BYTES = 8
_DEBUG = "with debug=True, each launch waits for the kernel to see whether it raised an exception"


def _time(time_ns: float) -> str:
    return time_text(max(0.0, time_ns) / 1e3)


class Builder:
    """`profile` has the speeds of the host and the link that the script ran on."""

    def __init__(
        self,
        observation: Observation,
        found: Outline,
        folded: Sequence[Folded],
        costs: Mapping[Event, Cost],
        profile: Profile,
    ) -> None:
        self.watch, self.code, self.launcher = observation.watch, found.code, found.events.launcher
        self.costs, self.profile = costs, profile
        self.idle_ns = cache(self._idle_ns)
        slots = list(dict.fromkeys(slots_in(folded)))
        actions = (event.action for event in costs if event.action)
        used = Counter(action.stream for action in actions if action.operations or action.kind == "wait")
        self.streams = {stream: f"stream_{stream}" for stream in used} | {
            used.most_common(1)[0][0]: MAIN_STREAM
        }
        self.buffers = Buffers(found.events.all, found.code)
        self.host_use = HostUse(slots, [one for part in found.parts for one in part.statements], found.code)
        self.used_by_libraries = {event for part in found.parts for event in used_by_libraries(part.items)}
        self.uses_mapped = host_may_use_mapped(self.watch, found.events, self.host_use)
        self.later = LaterCalls(self.watch, found.code)
        self.threads_share = found.events.by_thread and self._threads_share_data(slots)
        self.waiting_loops = {slot.events[0].path.loops for slot in slots if slot.events[0].blocks_host}

        self.names = owners_names(self.watch.kernels, list(costs))
        table = kernel_table.KernelTable(profile)
        self.uses = {slot: list(map(table.add, self._uses(slot))) for slot in slots}
        self.kernels: dict[str, Kernel] = table.finish(operator_name)
        launching = [slot for slot in slots if slot.events[0].number >= 0]
        self.kernel_names = {
            event.number: self.uses[slot][0].kernel for slot in launching for event in slot.events
        }
        self.dataflow = Dataflow(observation.launches, self.kernel_names, self.buffers)
        by_kernel: dict[str, list[Slot]] = defaultdict(list)
        for slot in launching:
            by_kernel[self.uses[slot][0].kernel].append(slot)
        for name, alike in by_kernel.items():
            watched = [launch for slot in alike for launch in self.dataflow.watched(slot)]
            self.kernels[name] = with_facts(self.kernels[name], self._compiled(alike[0]), watched)
            if self.kernels[name].launch_cost is None and alike[0].events[0].copying_ns:
                # No profile can know how large the host arrays of a lone launch are.
                self.kernels[name] = replace(
                    self.kernels[name], launch_cost=_time(self._mean_ns(alike[0], "call_ns"))
                )
        self.counted = {
            name: found_in for name in by_kernel if (found_in := self._counted(name, observation))
        }
        for name, counted in self.counted.items():
            self.kernels = with_children(self.kernels, name, counted)
        if not any(map(self.has_unseen_work, slots)):
            self.kernels.pop(UNSEEN_KERNEL, None)
        self.written = {slot: list(self._slot(slot)) for slot in slots}

    def _counted(self, name: str, observation: Observation) -> list[LaunchFacts]:
        """The launches of a kernel whose children were counted, if there were any children."""
        own = [one for one in observation.launches if self.kernel_names.get(one.number) == name]
        counted = [one for one in own if one.children is not None]
        return counted if any(one.children for one in counted) else []

    def has_unseen_work(self, slot: Slot) -> bool:
        uses = self.uses[slot]
        return bool(uses) and uses[-1].operation.name == UNSEEN_KERNEL and uses[0].kernel not in self.counted

    def _threads_share_data(self, slots: Sequence[Slot]) -> bool:
        """Which data a framework's calls take cannot be seen."""
        users: dict[Buffer | None, set[int]] = defaultdict(set)
        for event in (event for slot in slots for event in slot.events):
            if event.visit.kind == "api":
                return True
            for position in range(len(event.arguments)):
                users[self.buffers.of(event, position)].add(event.visit.thread)
        return any(buffer and len(threads) > 1 for buffer, threads in users.items())

    def steps(self, parts: Sequence[Folded]) -> Iterator[Step]:
        for before, part, after in zip([None, *parts], parts, [*parts[1:], None], strict=False):
            if isinstance(part, Slot) and isinstance(after, Slot) and _is_awaited(part, after):
                yield from self._awaited(part, after)
            elif isinstance(part, Slot):
                yield from (
                    self.written[part] if not (isinstance(before, Slot) and _is_awaited(before, part)) else ()
                )
            elif body := list(self.steps(part.body)):
                at = self.code.at(part.position.node)
                has_test = any(isinstance(one, Readback) and one.use != "output" for one in body)
                bounded = has_test and reached_its_bound(part, self.host_use.follower.variables)
                yield Repeat(
                    int(part.count), body, is_independent(body), at=at, varies=part.varies, bounded=bounded
                )

    def _awaited(self, copy: Slot, sync: Slot) -> Iterator[Step]:
        """A small copy to pinned memory and the sync after it are one readback."""
        flow = self.host_use.flows[copy]
        return_ns = self._mean_ns(sync, "call_ns") + self._testing_ns(copy)
        for step in self.written[copy]:
            if isinstance(step, Copy):
                use = use_of(flow, [])  # The data had not arrived when the call returned.
                step = Readback(
                    step.bytes,
                    True,
                    step.stream,
                    step.at,
                    step.buffer,
                    use,
                    step.call_cost,
                    _time(return_ns),
                    flow.kept and use != "output",
                )
            yield self._with_hidden_reads(step)
        yield from (*self._own_work(sync, "before"), *self._own_work(sync, "after"))

    def _compiled(self, slot: Slot) -> CompiledFacts | None:
        number = slot.events[0].visit.kernel
        return self.watch.kernels[number].compiled if number >= 0 else None

    def _mean_ns(self, slot: Slot, field: str) -> float:
        return fmean(getattr(self.costs[event], field) for event in slot.events)

    def _uses(self, slot: Slot) -> Iterator[kernel_table.Use]:
        first, actions = slot.events[0], _actions(slot)
        if first.kind == "graph":
            yield from graph_uses(_usual_replay(slot).operations, len(actions))
        elif first.kind == "launch":
            operation = sorted((action.operations[0] for action in actions), key=lambda one: one.grid)[
                len(actions) // 2
            ]
            numba = None
            if first.number >= 0:
                operation = replace(operation, name=self.names[first.visit.kernel])
                numba = NumbaLaunch("", 0, 0, argument_counts(first.arguments, self._compiled(slot)))
            duration_us = fmean(action.duration_ns for action in actions) / 1e3
            yield kernel_table.Use(
                operation, duration_us, len(actions), self._mean_ns(slot, "call_ns") / 1e3, numba
            )
        if unseen_ns := sum(action.unseen_ns for action in actions):
            unseen = Operation("kernel", UNSEEN_KERNEL, 0, 0, 0)
            yield kernel_table.Use(unseen, unseen_ns / 1e3 / len(actions), len(actions), 0)

    def _idle_ns(self, step: Step) -> float:
        """How long the engine has the host spend on a step, on an idle card."""
        return 1e3 * simulate(Workload(launcher=self.launcher, steps=[step]), self.profile).issue_us

    def _slot(self, slot: Slot) -> Iterator[Step]:
        at = self.code.at(slot.events[0].path.position.node)
        yield from self._own_work(slot, "before")
        yield from map(self._with_hidden_reads, self._call(slot, at))
        yield from self._own_work(slot, "after")

    def _with_hidden_reads(self, step: Step) -> Step:
        """After any wait the host can use managed or mapped memory, or hand data to another thread."""
        if not (self.uses_mapped or self.threads_share):
            return step
        if isinstance(step, Sync):
            return _bare_wait(
                MAIN_STREAM if step.event or step.target == WHOLE_DEVICE else step.target, step.at
            )
        if isinstance(step, Readback) and step.use in ("output", "convergence"):
            return replace(step, use=None)
        return step

    def _own_work(self, slot: Slot, when: str) -> Iterator[Host]:
        times_ns: dict[Node | None, float] = defaultdict(float)
        for event in slot.events:
            for node, time_ns in getattr(self.costs[event], when).items():
                if node is None or self.host_use.test_of(node) is None:
                    times_ns[node] += time_ns / len(slot.events)
        if (total_ns := sum(times_ns.values())) >= _LEAST_HOST_NS:
            longest = max(times_ns, key=times_ns.__getitem__)
            yield Host(_time(total_ns), at=self.code.at(longest) if longest else "")

    def _testing_ns(self, slot: Slot) -> float:
        """The script's own work on a result that it only tests, which goes when the test does."""
        return sum(self._testing_times_ns[slot]) / len(slot.events)

    @cached_property
    def _testing_times_ns(self) -> dict[Slot, list[float]]:
        times_ns: dict[Slot, list[float]] = defaultdict(list)
        for cost in self.costs.values():
            for node, time_ns in (*cost.before.items(), *cost.after.items()):
                if node and (test := self.host_use.test_of(node)):
                    times_ns[test].append(time_ns)
        return times_ns

    def _call(self, slot: Slot, at: str) -> Iterator[Step]:
        first, call_ns = slot.events[0], self._mean_ns(slot, "call_ns")
        if first.action is None:
            size_bytes = median_low(
                event.arguments[0].size_bytes if event.arguments else 1 for event in slot.events
            )
            yield Host(_time(call_ns), at=at, allocates=max(1, size_bytes))
            return
        stream = self.streams.get(first.action.stream, MAIN_STREAM)
        if first.kind == "launch":
            if (extra_ns := 1e3 * self.uses[slot][0].extra_cost_us) >= _LEAST_HOST_NS:
                yield Host(_time(extra_ns), issuing=True)
            yield self._launch(slot, first.action, stream, at)
            yield from self._unseen(slot, stream, at)
            yield from [Sync(stream, at=at)] * (first.visit.kind == "assign")
        elif first.kind == "assignment":
            yield from self._assignment(slot, first.action, stream, at)
        elif first.kind in ("copy", "readback"):
            yield self._copy(slot, first.action, stream, at)
        else:
            step = self._other(slot, first.action, stream, at)
            if (extra_ns := call_ns - self._usual_call_ns(step, first.action)) >= _LEAST_HOST_NS:
                yield Host(_time(extra_ns), issuing=True)
            is_test = first.kind in ("sync", "event sync") and self.host_use.goes_by_clock(slot)
            yield _bare_wait(stream, at, "test") if is_test else step
            yield from self._unseen(slot, stream, at)

    def _usual_call_ns(self, step: Step, action: Action) -> float:
        """What the engine charges the host for a step that has no cost of its own."""
        if isinstance(step, Graph):
            call_ns = 1e3 * (
                self.profile["graph_call"] + self.profile.numbers.get(f"{self.launcher}_graph", 0)
            )
            return call_ns + 1e3 * len(action.operations) * self.profile["graph_call_per_node"]
        return self.idle_ns({Memset: Memset(0), Sync: Sync(WHOLE_DEVICE)}.get(type(step), Record("event")))

    def _unseen(self, slot: Slot, stream: str, at: str) -> Iterator[Launch]:
        """The work that kept the card busy after this launch, and that no profiler shows."""
        if self.has_unseen_work(slot):
            yield Launch(self.uses[slot][-1].kernel, stream, at=at, changes=())

    def _launch(self, slot: Slot, action: Action, stream: str, at: str) -> Launch:
        first, compiled = slot.events[0], self._compiled(slot)
        parameters = compiled.parameters if compiled else ()
        steered = self.host_use.steered_arguments(slot)
        changes = changes_of(
            slot,
            self.buffers,
            parameters,
            steered,
            partial(self.host_use.is_collected, slot),
            self.later.of(first),
        )
        touched = [
            self.buffers.name(first, position)
            for position, argument in enumerate(first.arguments)
            if argument.kind == "host" and first.number >= 0 and self.host_use.is_touched(slot, position)
        ]
        changes = [one for one in changes if one.argument not in touched] + [
            Change("touched", one) for one in touched
        ]
        is_debugged = first.number >= 0 and self.watch.kernels[first.visit.kernel].debug
        return Launch(
            self.uses[slot][0].kernel,
            stream,
            action.dependent and "dependent-launch" in self.profile.features,
            at=at,
            uses=self.dataflow.uses(slot, parameters),
            needs=self.dataflow.needs(slot, parameters) if first.number >= 0 else None,
            changes=changes
            if self._is_all_known(slot)
            else [*changes, Change("unknown")]
            if changes
            else None,
            blocker=_DEBUG if is_debugged else blocker(action.operations[0].name, self.launcher),
        )

    def _is_all_known(self, slot: Slot) -> bool:
        """Whether a launch differs between iterations in no other way than its arguments show."""
        first = slot.events[0]
        is_rewritten_unseen = self.uses_mapped and first.path.loops not in self.waiting_loops
        # Only some of a framework's arguments can be seen.
        return first.number >= 0 and not (
            slot.is_skipped
            or self.host_use.goes_by_clock(slot)
            or self.host_use.callback
            or is_rewritten_unseen
            or self.threads_share
            or self.later.differ_in(first)
            or slot in self.host_use.overlapping
        )

    def _buffer(self, event: Event) -> str:
        return self.buffers.name(event, 0) if event.arguments and event.visit.kind != "api" else ""

    def _sends_the_same(self, slot: Slot) -> bool:
        """Whether each of a step's uploads has the same data, for the same part of its buffer."""

        def sent(event: Event) -> Hashable:
            buffer = self.buffers.of(event, 0) if event.arguments else None
            offset = event.arguments[0].value - buffer.address if buffer else 0
            return event.visit.value, offset, event.arguments[1:]

        later = self.later.of(slot.events[0])
        is_allocated = slot.events[0].visit.kind == "upload"
        if later and (later.rest_changed or later.reshaped or (later.changed and not is_allocated)):
            return False
        return len(set(map(sent, slot.events))) == 1

    def _assignment(self, slot: Slot, action: Action, stream: str, at: str) -> Iterator[Step]:
        """Numba copies the value to the card, launches a kernel that stores it, and waits for the stream."""
        first, cost = slot.events[0], _time(self._mean_ns(slot, "call_ns"))
        is_constant = self._sends_the_same(slot)
        yield Copy(
            "h2d",
            _ASSIGNED_BYTES,
            False,
            stream,
            at,
            self._buffer(first),
            is_constant,
            call_cost=cost,
            changes=self._moves(slot) if is_constant else (),
        )
        if action.operations[0].grid > (1, 1, 1) and first.arguments:
            yield Memset(first.arguments[0].size_bytes, stream, at)
        if self._mean_ns(slot, "waited_ns") > _LEAST_WAIT_NS:
            yield Sync(stream, at=at)

    def _copy(self, slot: Slot, action: Action, stream: str, at: str) -> Copy | Readback:
        first, operation, call_ns = slot.events[0], action.operations[0], self._mean_ns(slot, "call_ns")
        size_bytes = round(fmean(sum(one.size_bytes for one in each.operations) for each in _actions(slot)))
        flow, buffer = self.host_use.flows.get(slot), self._buffer(first)
        use = use_of(flow, [event.visit.value for event in slot.events]) if flow else None
        if use == "output" and not self.used_by_libraries.isdisjoint(slot.events):
            # In a library's own loop it may well be a test; elsewhere it is a size or a choice.
            use = None if len(slot.events) > 1 and not first.path.loops else "steers"
        if first.kind == "copy":
            is_summed = len(slot.events) > 1 and first.visit.value is not None
            is_constant = operation.kind == "h2d" and is_summed and self._sends_the_same(slot)
            pinned = operation.pinned and operation.kind != "d2d"
            return Copy(
                operation.kind,
                size_bytes,
                pinned,
                stream,
                at,
                buffer,
                is_constant,
                use == "output",
                _time(call_ns),
                self._moves(slot) if operation.kind == "d2d" or is_constant else (),
            )
        is_kept = flow is not None and flow.kept and use != "output"
        free = Readback(size_bytes, operation.pinned, call_cost=_time(0), return_cost=_time(0))
        host_ns = max(0.0, call_ns - self.idle_ns(free))
        leading_ns = min(host_ns, self._mean_ns(slot, "leading_ns") + 1e3 * self.profile["copy_call"])
        return_ns = host_ns - leading_ns + self._mean_ns(slot, "trailing_ns") + self._testing_ns(slot)
        return Readback(
            size_bytes,
            operation.pinned,
            stream,
            at,
            buffer,
            use,
            _time(leading_ns),
            _time(return_ns),
            is_kept,
        )

    def _moves(self, slot: Slot) -> list[Change]:
        """How a copy's addresses on the card differ between iterations. An allocation is a step of its own."""
        first = slot.events[0]
        if first.visit.kind == "api":
            return [Change("unknown")]
        steered, later = self.host_use.steered_arguments(slot), self.later.of(first)
        changes = changes_of(slot, self.buffers, (), steered, lambda _: False, later)
        return [change for change in changes if change.how != "new"]

    def _other(self, slot: Slot, action: Action, stream: str, at: str) -> Step:
        match action.kind:
            case "graph":
                return Graph(
                    list(graph_steps(_usual_replay(slot).operations, iter(self.uses[slot]))), stream, at
                )
            case "memset":
                return Memset(max(0, action.operations[0].size_bytes), stream, at)
            case "record":
                return Record(action.event, stream)
            case "wait":
                return Wait(action.event, stream)
            case "event sync":
                return Sync(action.event, True, at)
        return Sync(WHOLE_DEVICE if action.stream is None else stream, at=at)


def _bare_wait(stream: str, at: str, use: str | None = None) -> Readback:
    return Readback(0, True, stream, at, use=use, call_cost=_time(0), return_cost=_time(0))


def _is_awaited(copy: Slot, sync: Slot) -> bool:
    first, wait = copy.events[0], sync.events[0]
    if not (is_download(first) and first.action and wait.kind == "sync" and wait.action):
        return False
    is_small = first.action.operations[0].size_bytes <= READBACK_BYTES
    return is_small and wait.action.stream in (None, first.action.stream)


def _actions(slot: Slot) -> list[Action]:
    return [event.action for event in slot.events if event.action]


def _usual_replay(slot: Slot) -> Action:
    """The launch of a graph that took the median time, since any one of them may have been held up."""
    replays = sorted(_actions(slot), key=lambda action: action.duration_ns)
    return replays[(len(replays) - 1) // 2]
