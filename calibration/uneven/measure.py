"""Takes the samples of the uneven benchmarks:  python -m calibration.uneven.measure FILE.jsonl.gz [short]

Each loop body has a process. They compile side by side, and then take turns on the card.
"""

import multiprocessing
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from calibration.benchmarks.uneven_rows import plan
from calibration.benchmarks.uneven_samples import SPAN_OF_NOTHING
from calibration.fitting.measurements import FORMAT, Head, Line, Skipped, append, read_measurements

_LONGEST_WAIT_S = 300


def measure(path: Path, is_short: bool = False) -> None:
    """Adds to the file, if there is one. The short set has fewer loops, and no children."""
    jobs: list[tuple[Any, ...]] = [("LoopBench", *one, not is_short) for one in plan(is_short).items()]
    jobs += [("PauseBench",)]
    jobs += [] if is_short else [("CrowdBench",), ("RecursionBench",), ("FanBench",)]
    context = multiprocessing.get_context("spawn")  # A CUDA context does not survive a fork.
    shared = path, context.Barrier(len(jobs)), context.Lock()
    workers = [context.Process(target=_work, args=(*shared, *job), daemon=True) for job in jobs]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def measure_short_set(path: Path) -> list[Path]:
    """The file, unless nothing could be timed. From a new interpreter, no worker imports the caller's script."""
    subprocess.run([sys.executable, "-m", __name__, str(path), "short"], capture_output=True, check=False)
    return [path] if path.exists() and SPAN_OF_NOTHING in read_measurements(path).series else []


def _head() -> Head:
    from calibration.runner.device import Device

    device = Device()
    limits = device.limits()
    return Head(FORMAT, device.machine(), list(limits.features), dict(limits.values))


def _work(path: Path, all_ready: Any, card: Any, kind: str, *arguments: Any) -> None:
    warnings.simplefilter("ignore")
    lines: list[Line] = []
    name = arguments[0] if arguments else kind

    def take(step: Callable[[], Iterator[Line]]) -> None:
        try:
            for line in step():
                lines.append(line)
        except Exception as error:
            traceback.print_exc()
            lines.append(Skipped(f"the rest of the uneven loops of {name}", str(error)))

    try:
        from calibration.uneven import timing

        bench = getattr(timing, kind)(*arguments)
        steps = [bench.measure, bench.profile]
        take(bench.watch)
    except Exception as error:
        traceback.print_exc()
        lines.append(Skipped(f"the uneven loops of {name}", str(error)))
        steps = []
    all_ready.wait(_LONGEST_WAIT_S)
    with card:
        for step in steps:
            take(step)
        append(path, lines if path.exists() else [_head(), *lines])
    # A process that ends keeps the driver busy, which would disturb the next one's times.
    all_ready.wait(_LONGEST_WAIT_S)


if __name__ == "__main__":
    measure(Path(sys.argv[1]), sys.argv[2:] == ["short"])
