"""One kernel serves even rows and rows of Zipf-like length. It makes two sums, and the test reads two whole arrays."""

import math
from typing import Any

import numpy as np
from numba import cuda

from calibration.programs.forms.issuing import issuer
from calibration.programs.forms.numba_loops import Call, Convergence, Loop, clear, count_and_test, reader
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import DEPENDENT, Forms, Plan
from calibration.programs.forms.shared_rows import Body, SharedRows, is_shared_out, with_pending_limits
from calibration.programs.program import THREADS, Run, blocks_for
from calibration.programs.scripts import rasch_quiz as script
from calibration.programs.threads import WARP, WHOLE_WARP
from calibration.runtime import Counter, capture_while
from calibration.runtime.driver import Array

PRIOR, GOAL, CHANGES = script.prior, 1e-4, (script.d_s_change, script.d_q_change)


@cuda.jit(device=True, forceinline=True)
def one_answer(i: int, k: int, data: Any) -> tuple[float, float]:
    other_id, correct, mine, other, sign, _ = data
    p = 1.0 / (1.0 + math.exp(-sign * (mine[i] - other[other_id[k]])))
    return sign * (correct[k] - p), p * (1.0 - p)


@cuda.jit(device=True, forceinline=True)
def move(i: int, gradient: float, information: float, data: Any) -> None:
    _, _, mine, _, _, change = data
    step = (gradient - PRIOR * mine[i]) / (information + PRIOR)
    mine[i] += step
    change[i] = abs(step)


@cuda.jit
def largest_change(of_students: Array, of_questions: Array, gauge: Array) -> None:
    i = cuda.grid(1)
    most = max(of_students[min(i, of_students.size - 1)], of_questions[min(i, of_questions.size - 1)])
    for distance in (16, 8, 4, 2, 1):
        most = max(most, cuda.shfl_down_sync(WHOLE_WARP, most, distance))
    if i % WARP == 0:
        cuda.atomic.max(gauge, 0, most)


ANSWERS = Body(
    one_answer, move, "int32[::1], float32[::1], float64[::1], float64[::1], float64, float64[::1]"
)


class Quiz(Forms):
    names = (
        "graph",
        "spread:over=warp",
        "spread:over=block",
        "flatten",
        "device-children:threshold=256",
        "spread:over=block + graph-while",
        "flatten + graph-while",
        "work-list:threshold=32 + graph-while",
        "work-list:threshold=64 + graph-while",
        "work-list:threshold=32 + fewer-syncs:every=10 + graph",
        f"work-list:threshold=32 + fewer-syncs:every=10 + {DEPENDENT} + graph",
        "launcher:to=cuda",
    )

    def __init__(self) -> None:
        super().__init__()
        self.ability, self.difficulty = (
            self.state(np.zeros(n)) for n in (script.n_students, script.n_questions)
        )
        self.gauge = cuda.device_array(1)

    @staticmethod
    def tolerance(plan: Plan) -> float:
        """A rarer test adds sweeps, each of which moves the estimates by less than the goal."""
        return 1e-3 if plan.stride > 1 else 1e-6

    def _sweep(self, plan: Plan) -> list[Call]:
        ability, difficulty, threads = self.ability, self.difficulty, script.tpb
        halves = (
            (
                script.s_ptr,
                (script.s_question, script.s_correct, ability, difficulty, 1.0, script.d_s_change),
            ),
            (
                script.q_ptr,
                (script.q_student, script.q_correct, difficulty, ability, -1.0, script.d_q_change),
            ),
        )
        if is_shared_out(plan):
            return [
                one for ptr, data in halves for one in SharedRows(plan, ANSWERS, ptr, threads).calls(data)
            ]
        return [
            Call(script.newton_step, -(-(ptr.size - 1) // threads), threads, (ptr, *data))
            for ptr, data in halves
        ]

    def _compiled(self, plan: Plan, sweep: list[Call]) -> Run:
        changes = [Transfer(np.zeros(one.size), one) for one in CHANGES]
        issue = from_launcher(plan, self.stream, [*sweep * plan.stride, *changes])

        def run() -> None:
            for done in range(plan.stride, script.max_sweeps + plan.stride, plan.stride):
                issue(None)
                if reported(done, max(one.target.max() for one in changes)) < GOAL:
                    break

        return run

    def _graph_while(self, plan: Plan, sweep: list[Call]) -> Run:
        stream, gauge, counter = self.stream, self.gauge, Counter(self.stream)
        reduction = Call(largest_change, blocks_for(script.n_students), THREADS, (*CHANGES, gauge))
        issue = issuer(plan, stream, [Call(clear, 1, 1, (gauge,)), *sweep, reduction])

        def body(condition: np.uint64) -> None:
            issue()
            count_and_test[1, 1, stream](condition, counter.array, 1, script.max_sweeps, gauge, GOAL)

        graph = capture_while(stream, body)

        def run() -> int:
            counter.reset()
            graph.launch()
            return int(counter.array[0])

        return run

    def form(self, plan: Plan) -> Run:
        sweep = self._sweep(plan)
        if "graph-while" in plan:
            return self._graph_while(plan, sweep)
        if plan.launcher == "cuda" and not plan.unroll:
            return self._compiled(plan, sweep)
        readers = [reader(one, plan) for one in CHANGES]

        def reached(done: int) -> bool:
            return reported(done, max(read().max() for read in readers)) < GOAL

        test = Convergence(self.gauge, GOAL, reached)
        return Loop(self.stream, script.max_sweeps, lambda _: sweep, test=test).form(plan)

    def result(self) -> list[Array]:
        return [self.ability.copy_to_host(), self.difficulty.copy_to_host()]


def reported(done: int, biggest: float) -> float:
    if done % 5 == 1:
        print("sweep", done - 1, "largest change", biggest)
    return biggest


PROGRAM = with_pending_limits(
    Quiz.program(), lambda _: [np.bincount(script.student), np.bincount(script.question)], script.tpb
)
