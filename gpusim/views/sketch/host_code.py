"""Writes a workload's steps as the host's code, so that a sketch has the very form that was priced."""

from collections.abc import Sequence
from itertools import groupby, takewhile

from msgspec.structs import replace

from gpusim.rewrites.common import arguments
from gpusim.rewrites.common.loops import occasional_calls
from gpusim.rewrites.common.structure import Steps, launches_in
from gpusim.rewrites.common.waits import holds_test
from gpusim.rewrites.common.words import listed, named, place
from gpusim.views import wording
from gpusim.views.sketch import names
from gpusim.views.sketch.dialects import CUDA_C, NUMBA, Dialect
from gpusim.workload import (
    Copy,
    Graph,
    Host,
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
from gpusim.workload.steps import MAIN_STREAM, WHOLE_DEVICE, counted, is_host_loop, launched_in, walk

_MOST_STATEMENTS, _MOST_ORDERS = 40, 4
_OPERATIONS = "your operations"
_INDICES = "ijkmn"
_COUNTER_KERNEL = "advance counter"
_HELPERS = {
    "set": "in place of the host's copy of a constant",
    "log": "adds the output to a log on the GPU",
    "copy": "in place of a copy within the GPU",
}
_COPIES = {"h2d": "to the GPU", "d2h": "to the host", "d2d": "within the GPU"}
_READBACK_USES = {"convergence": "test it, and break", "test": "test it, and break"}


class HostCode:
    """`before` is the program as it stands, and `after` the one to write. Graphs are defined ahead of all steps."""

    def __init__(self, before: Workload, after: Workload, dialect: Dialect) -> None:
        self._before, self._after, self._say = before, after, dialect
        self._setup: dict[str, None] = {}
        self._definitions: list[str] = []
        self._functions: dict[tuple[str, ...], str] = {}
        self._graphs: dict[str, str] = {}
        self._statements = 0

    def program(self) -> list[str]:
        # A graph holds addresses, so the buffers that come first must exist before it is captured.
        count = len(list(takewhile(lambda step: isinstance(step, Host), self._after.steps)))
        first, steps = self.lines(self._after.steps[:count]), self.lines(self._after.steps[count:])
        setup = [one for code in self._setup for one in code.split("\n")]
        return [*self._about_counts(), *first, *setup, *[""] * bool(setup), *self._definitions, *steps]

    def _about_counts(self) -> list[str]:
        if not (places := [getattr(call, "at", "") for call in occasional_calls(self._before.steps)]):
            return []
        note = (
            f"The counts are averages. Keep the calls at {wording.places(places)} in the same iterations as now, "
            "with shorter stretches before the first and after the last if need be."
        )
        return [*self._say.remark(note), ""]

    def lines(self, steps: Steps, depth: int = 0, where: str = "host") -> list[str]:
        """`where` is what runs the steps: the "host", a "graph" or the "device"."""
        steps = _as_written(steps)
        if turn := _one_streams_turn(steps):
            self._setup[self._say.new_streams.format(count=len(steps) // len(turn))] = None
            body = self.lines(turn, depth, where)
            return self._say.block(self._say.each_stream.format(), body, "each with buffers of its own")
        written: list[str] = []
        for doing, group in groupby(steps, lambda step: self._told_in_words(step, where)):
            for run in [list(group)] if doing else ([step] for step in group):
                self._statements += 1
                if self._statements > _MOST_STATEMENTS:
                    return [*written, *self._say.noted("", "and so on")]
                written += (
                    self._say.noted("", _told(doing, run)) if doing else self._step(run[0], depth, where)
                )
        return written

    def _told_in_words(self, step: Step, where: str) -> str:
        """What a step does, if the user's code for it is not known, as for a framework's own launch."""
        if isinstance(step, Host):
            return "allocate" if arguments.is_allocation(step) else "your own code"
        if isinstance(step, Repeat) and where == "graph" and not step.at:
            is_opaque = all(self._told_in_words(one, where) for one in step.steps if _is_shown(one))
        elif isinstance(step, Launch):
            is_old = step.kernel in self._before.kernels
            is_opaque = self._after.kernels[step.kernel].library or (is_old and not self._say.launch)
        else:
            is_on_card = isinstance(step, Memset) or (isinstance(step, Copy) and step.direction == "d2d")
            is_opaque = is_on_card and self._before.launcher in ("cupy", "torch")
        return _OPERATIONS * is_opaque

    def _step(self, step: Step, depth: int, where: str) -> list[str]:
        say = self._say
        match step:
            case Launch():
                return self._launch(step, where)
            case Graph():
                return self._graph(step)
            case Repeat(on="graph"):
                return self._while(step)
            case Repeat(on="device"):
                return self._device_loop(step)
            case Repeat():
                count = "..." if step.varies else step.count
                heading = say.loop.format(index=_INDICES[depth % len(_INDICES)], count=count)
                note = step.at + ": a break also skips any iterations that are left over" * step.bounded
                return say.block(heading, self._iteration(step.steps, depth + 1, where), note)
            case Readback(buffer=buffer) if buffer or step.use in _READBACK_USES:
                name = names.identifier(self._as_read(buffer) or "result")
                code = say.readback.format(buffer=name, stream=_stream(step.stream))
                return say.noted(code, ": ".join(filter(None, [step.at, _READBACK_USES.get(step.use or "")])))
            case Sync(event=False):
                target = MAIN_STREAM if step.target == WHOLE_DEVICE else step.target
                return say.noted(say.sync.format(stream=_stream(target)), step.at)
        return say.noted("", _in_words(step))

    def _as_read(self, buffer: str) -> str:
        """Swapped buffers have their first iteration's names, which need not be those that the script reads them by."""
        swaps = arguments.changing(self._before.steps, "swap")
        launch = next((launch for launch, change in swaps if change.argument == buffer), None)
        return " or ".join(dict.fromkeys(change.argument for one, change in swaps if one is launch)) or buffer

    def _iteration(self, steps: Steps, depth: int, where: str) -> list[str]:
        own = [step for step in _as_written(steps) if isinstance(step, Launch)]
        swapped = arguments.changing(own, "swap")
        swap = self._say.noted("", f"swap {arguments.arguments_of(swapped)}") if swapped else []
        return [*self.lines(steps, depth, where), *swap]

    def _launch(self, launch: Launch, where: str) -> list[str]:
        kernel, name, note = self._after.kernels[launch.kernel], names.identifier(launch.kernel), launch.at
        is_helper = launch.kernel not in self._before.kernels and not kernel.stages and kernel.blocks == 1
        if is_helper:
            purpose = _HELPERS.get(launch.kernel.split()[0])
            name, note = f"{name}_kernel", "a new, tiny kernel" + f": {purpose}" * bool(purpose)
        if kernel.joined == "barrier":
            note = "a cooperative launch: no more blocks than fit on the GPU at once"
        if where != "host" and (changing := _follows_counter(launch)):
            note = f"{note}{'; ' * bool(note)}{arguments.arguments_of(changing)} must follow a counter on the GPU"
        code = (self._say.device_launch if where == "device" else self._say.launch).format(
            kernel=name,
            grid=1 if is_helper else "grid",
            block=kernel.block if is_helper else "block",
            stream=_stream(launch.stream),
            arguments=names.arguments([] if is_helper else [launch]),
        )
        return self._say.noted(code, note)

    def _graph(self, graph: Graph) -> list[str]:
        say, count = self._say, 1
        own = [step for step in graph.steps if not _is_counter(step)]
        steps = _as_written(own)
        if len(steps) == 1 and isinstance(steps[0], Repeat) and is_host_loop(steps[0]):
            count, steps = steps[0].count, list(steps[0].steps)
        body = self._iteration(steps, count > 1, "graph")
        if count > 1:
            body = say.block(say.loop.format(index="i", count="count"), body)
        name = self._function("launches", self._typed("int", "count") * (count > 1), body)
        call, form = f"{name}({count if count > 1 else ''})", say.capture
        if say is NUMBA and any(launch.dependent for launch in launches_in(own)):
            form = f"raw_{{graph}} = RawLaunches(stream, lambda: {call}, dependent=True)\n{form}"
            call = "raw_{graph}.issue()"
        if len(own) < len(graph.steps):
            self._setup[say.new_counter] = None
            call = say.calls.format(call, say.advance.format(count=count * _counted_iterations(steps)))
        form = form.replace("{calls}", call)
        graphs = [self._captured(form, order=order) for order in range(min(graph.orders, _MOST_ORDERS))]
        if graph.orders == 1:
            return [say.replay.format(graph=graphs[0])]
        return say.noted(
            say.replay.format(graph="next_graph"), f"{graph.orders} graphs alternate, as the buffers do"
        )

    def _while(self, loop: Repeat) -> list[str]:
        say, tested = self._say, self._tested()
        has_test = holds_test(self._before.steps)
        ends = f"{listed(tested or ['the result'])} passes the test, or " if has_test else ""
        note = f"a new kernel: {say.stop} once {ends}the iterations are used up"
        body = self._iteration(loop.steps, 0, "graph")
        body += say.noted(say.decide.format(arguments=", ".join([*tested, "..."])), note)
        name = self._function("body", self._typed("cudaGraphConditionalHandle", "condition"), body)
        return [say.replay_while.format(graph=self._captured(say.capture_while, name=name))]

    def _device_loop(self, loop: Repeat) -> list[str]:
        say = self._say
        body = self._iteration(loop.steps, 0, "device")
        body += say.noted("", "tail-launch a kernel that makes the test, and launches this one again")
        self._definitions += [*say.block(say.kernel.format(name="iterate", parameters="i"), body), ""]
        return [say.launch.format(kernel="iterate", grid=1, block=1, stream="stream", arguments=0)]

    def _tested(self) -> list[str]:
        readbacks = (step for step in walk(self._before.steps) if isinstance(step, Readback))
        tested = (one.buffer for one in readbacks if one.buffer and one.use in _READBACK_USES)
        return list(dict.fromkeys(map(names.identifier, tested)))

    def _typed(self, kind: str, name: str) -> str:
        return f"{kind} {name}" if self._say is CUDA_C else name

    def _function(self, stem: str, parameter: str, body: list[str]) -> str:
        """Defines a function unless one has this body already, and returns its name."""
        if tuple(body) not in self._functions:
            name = self._functions[tuple(body)] = _numbered(stem, len(self._functions))
            lines = self._say.block(self._say.function.format(name=name, parameter=parameter), body)
            lines[-1] += ";" * (self._say is CUDA_C)
            self._definitions += [*lines, ""]
        return self._functions[tuple(body)]

    def _captured(self, form: str, **fields: object) -> str:
        self._setup = {self._say.new_stream: None, **self._setup}
        if (key := repr((form, fields))) not in self._graphs:
            self._graphs[key] = _numbered("graph", len(self._graphs))
            self._definitions += [*form.format(graph=self._graphs[key], **fields).split("\n"), ""]
        return self._graphs[key]


def _numbered(stem: str, earlier: int) -> str:
    return f"{stem}_{earlier + 1}" if earlier else stem


def _stream(name: str) -> str:
    return "stream" if name == MAIN_STREAM else names.identifier(f"stream {name}")


def _is_counter(step: Step) -> bool:
    return isinstance(step, Launch) and step.kernel.startswith(_COUNTER_KERNEL)


def _counted_iterations(steps: Steps) -> int:
    following = (
        times for step, times in counted(steps) if isinstance(step, Launch) and _follows_counter(step)
    )
    return max(following, default=1)


def _follows_counter(launch: Launch) -> arguments.Changing:
    return arguments.changing([launch], "counter", "computed")


def _is_shown(step: Step) -> bool:
    if isinstance(step, Host):
        return arguments.is_allocation(step) or (bool(step.at) and not step.issuing)
    return not isinstance(step, Record | Wait)


def _told(doing: str, run: Steps) -> str:
    if at := [place for step in walk(run) if (place := getattr(step, "at", ""))]:
        return f"{doing} at {wording.places(at)}"
    kernels = launched_in(run)
    return f"{doing}, which launch {listed(kernels, 2)}" if kernels else doing


def _in_words(step: Step) -> str:
    if isinstance(step, Copy):
        return f"copy {step.buffer or 'data'} {_COPIES[step.direction]}{place(step)}"
    return f"the memset{place(step)}" if isinstance(step, Memset) else named(step)


def _outline(steps: Steps) -> list[tuple[object, ...]]:
    """What tells steps apart in code, whichever their streams."""
    return [
        (type(step), getattr(step, "kernel", ""), getattr(step, "at", ""), getattr(step, "count", 1))
        for step in walk(steps)
        if _is_shown(step)
    ]


def _as_written(steps: Steps) -> list[Step]:
    return _folded([step for step in steps if _is_shown(step)])


def _folded(steps: Sequence[Step]) -> list[Step]:
    """Writes out a loop of one iteration, and takes into a loop an iteration that follows it."""
    done: list[Step] = []
    position = 0
    while position < len(steps):
        step, position = steps[position], position + 1
        if not (isinstance(step, Repeat) and is_host_loop(step)):
            done += [] if isinstance(step, Sync) and done[-1:] and isinstance(done[-1], Sync) else [step]
            continue
        body = [one for one in step.steps if _is_shown(one)]
        if body and _outline(body) == _outline(steps[position : position + len(body)]):
            step, position = replace(step, count=step.count + 1), position + len(body)
        done += _folded(body) * step.count if step.count < 2 or not body else [step]
    return done


def _one_streams_turn(steps: Sequence[Step]) -> list[Step]:
    """If the steps do the same in each of several streams, one stream's part, as that of the main stream."""
    if not all(isinstance(step, Launch | Copy) for step in steps):
        return []
    turns = [list(group) for _, group in groupby(steps, lambda step: getattr(step, "stream", ""))]
    if len(turns) < 2 or any(_outline(turn) != _outline(turns[0]) for turn in turns):
        return []
    return [replace(step, stream=MAIN_STREAM) for step in turns[0]]
