"""The recorder's process on the toy card, whose libraries stand in for CUPTI, Numba and CuPy."""

import os
import sys
import threading
from pathlib import Path

TOY_LIBRARIES = Path(__file__).with_name("toy_card") / "site-packages"


def use_toy_card(monkeypatch):
    from calibration.recording import script

    monkeypatch.setattr(script, "_RECORDER", [sys.executable, "-P", __file__])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [TOY_LIBRARIES, Path(__file__).parents[2]])))


class Watcher:
    """Each thread reads the first array, writes the last, and needs what any block of the launch before wrote."""

    def __init__(self, most_s):
        self.plain, self.since = sys.modules["numba.cuda.dispatcher"]._Kernel.launch, {}

    def forget(self):
        self.since.pop(threading.get_ident(), None)

    def launch(self, kernel, args, griddim, blockdim, stream, sharedmem, number, plain_s):
        self.plain(kernel, args, griddim, blockdim)
        since = self.since.setdefault(threading.get_ident(), number)
        arrays = [place for place, one in enumerate(args) if hasattr(one, "gpu_data")]
        uses = (
            [ArrayUse(arrays[0], bytes_read=64), ArrayUse(arrays[-1], bytes_written=32)]
            if len(arrays) > 1
            else [ArrayUse(place, 64, 32) for place in arrays]
        )
        needs = [Need(number - 1, arrays[0], "grid")] if uses and number > since else []
        return LaunchFacts(number, None, tuple(uses), tuple(needs), since)


if __name__ == "__main__":
    from cupti import cupti, toy_card, toy_cores

    sys.meta_path[:] = [finder for finder in sys.meta_path if "numba" not in type(finder).__module__]

    from calibration.recording import api_calls, driver, free_core, probing, script, timing
    from gpusim.importers.scripts.kernel_facts import ArrayUse, LaunchFacts, Need

    driver._driver, timing.perf_counter_ns = toy_card.Driver, toy_card.clock
    free_core.os, free_core.perf_counter_ns, free_core.probe_ns = (
        toy_cores,
        toy_card.clock,
        toy_cores.probe_ns,
    )
    free_core._current_core, free_core._numa_nodes = toy_cores.sched_getcpu, list
    api_calls._library = lambda: cupti
    probing.import_own = lambda name, this=sys.modules[__name__]: this
    script.main()
