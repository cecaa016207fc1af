"""Spreads independent tasks over any `concurrent.futures` executor."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from gpusim.errors import GpusimError, shorten

if TYPE_CHECKING:
    from concurrent.futures import Executor

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
# Every batch takes its own copy of the work to its worker.
_MOST_BATCHES = 128


def check_executor(executor: object) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise GpusimError(f"executor: expected one of concurrent.futures, not {shorten(repr(executor))}")


@contextmanager
def process_pool(jobs: int, start_method: str | None = None) -> Iterator["Executor | None"]:
    """An executor of that many processes, or none for one job."""
    if jobs == 1:
        yield None
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    # Ctrl-C reaches the workers too, and each would print a traceback.
    executor = ProcessPoolExecutor(
        jobs, get_context(start_method), signal.signal, (signal.SIGINT, signal.SIG_IGN)
    )
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


def _batch(work: Callable[[_Task], _Result], tasks: Sequence[_Task]) -> list[_Result]:
    return [work(task) for task in tasks]


def map_tasks(
    work: Callable[[_Task], _Result],
    tasks: Sequence[_Task],
    executor: "Executor | None",
    report: Callable[[float], None] = lambda share: None,
) -> list[_Result]:
    """The results in order, worked out here or on an executor. `report` gets the share done."""
    if executor is None:
        results = []
        for task in tasks:
            results.append(work(task))
            report(len(results) / len(tasks))
        return results
    from concurrent.futures import as_completed

    size = len(tasks) // _MOST_BATCHES + 1
    futures = [executor.submit(_batch, work, tasks[at : at + size]) for at in range(0, len(tasks), size)]
    try:
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            report(done / len(futures))
    finally:
        for future in futures:
            future.cancel()  # After an error or an interruption, the rest is not wanted.
    return [result for future in futures for result in future.result()]
