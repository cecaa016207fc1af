"""An iteration that uploads new arrays, launches and reads one array back, in each form."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle

import numpy as np
from numba import cuda

from calibration.programs.forms.issuing import issuer
from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.packed_calls import Stretch, Transfer, from_launcher
from calibration.programs.forms.plans import Plan
from calibration.runtime import capture
from calibration.runtime.driver import Array, Stream

# Takes the host's arrays, and returns the result on the host.
Trip = Callable[..., Array]
# Takes the output and then the inputs, all on the card.
Calls = Callable[..., Sequence[Call]]


def round_trip(
    plan: Plan,
    stream: Stream,
    calls: Calls,
    largest: Sequence[Array],
    output: Array,
    *,
    allocates_output: bool = False,
    syncs: bool = False,
) -> Trip:
    """`largest` has an example of each input. With `syncs`, the script waits before it reads back."""
    syncs, is_kept = syncs and plan.every is None, "allocate-once" in plan
    if not is_kept and (plan.launcher or plan.unroll or "streams" in plan):
        raise ValueError("this form keeps its buffers, so its name must start with allocate-once")
    if plan.launcher:
        return _packed(plan, stream, calls, largest, output, syncs)
    if "streams" in plan:
        count = plan.options["streams"].get("count", 4)
        trips = cycle([_in_own_stream(calls, largest, output, syncs) for _ in range(count)])
        return lambda *inputs: next(trips)(*inputs)
    kept = [cuda.to_device(array) for array in largest]
    graph = capture(stream, issuer(plan, stream, calls(output, *kept))) if plan.unroll else None

    def upload(buffer: Array, array: Array) -> Array:
        if not is_kept:
            return cuda.to_device(array)
        view = buffer if len(buffer) == len(array) else buffer[: len(array)]
        view.copy_to_device(array)
        return view

    def trip(*inputs: Array) -> Array:
        result = cuda.device_array(output.shape) if allocates_output and not is_kept else output
        on_card = list(map(upload, kept, inputs))
        if graph:
            graph.launch()
        else:
            for one in calls(result, *on_card):
                one.launch()
        if syncs:
            cuda.synchronize()
        return result.copy_to_host()

    return trip


def _in_own_stream(calls: Calls, examples: Sequence[Array], like: Array, syncs: bool) -> Trip:
    stream, output = cuda.stream(), cuda.device_array(like.shape)
    kept = [cuda.to_device(array) for array in examples]
    launches = calls(output, *kept)

    def trip(*inputs: Array) -> Array:
        for buffer, array in zip(kept, inputs, strict=True):
            buffer.copy_to_device(array, stream)
        for one in launches:
            one.launch(stream)
        if syncs:
            stream.synchronize()
        return output.copy_to_host(stream=stream)  # A copy to pageable memory waits.

    return trip


def _packed(
    plan: Plan, stream: Stream, calls: Calls, largest: Sequence[Array], output: Array, syncs: bool
) -> Trip:
    kept, on_host = [cuda.to_device(array) for array in largest], np.zeros(output.shape)
    download = Transfer(on_host, output)
    after_sync = from_launcher(plan, stream, [download])

    @cache
    def stretches(length: int) -> list[Stretch]:
        """One for each input. The last goes on to the launches."""
        views = [buffer[:length] for buffer in kept]
        *first, last = (Transfer(view, array[:length]) for view, array in zip(views, largest, strict=True))
        rest: list[Call | Transfer] = [last, *calls(output, *views), *([] if syncs else [download])]
        return [*(from_launcher(plan, stream, [one]) for one in first), from_launcher(plan, stream, rest)]

    def trip(*inputs: Array) -> Array:
        for stretch, array in zip(stretches(len(inputs[0])), inputs, strict=True):
            stretch(array)
        if syncs:
            cuda.synchronize()
            after_sync(None)
        return on_host

    return trip
