"""One kernel serves even rows and rows of Zipf-like length. It makes two sums, and the test reads two whole arrays."""

import math
from typing import Any

import numpy as np
from numba import cuda

from calibration.programs.forms.numba_loops import Call, Convergence, Loop, reader
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import DEPENDENT, Forms, Plan
from calibration.programs.forms.unseen.shared_rows import Body, SharedRows, is_shared_out
from calibration.programs.program import THREADS, Run, blocks_for
from calibration.programs.scripts.unseen import rasch_quiz as script
from calibration.programs.threads import WARP, WHOLE_WARP
from calibration.runtime.driver import Array

PRIOR, GOAL = script.prior, 1e-4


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
        "work-list:threshold=64",
        "device-children:threshold=256",
        "work-list:threshold=64 + graph",
        "work-list:threshold=64 + graph-while",
        "work-list:threshold=64 + fewer-syncs:every=4 + graph",
        f"work-list:threshold=64 + fewer-syncs:every=4 + {DEPENDENT} + graph",
        "flatten + graph-while",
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
        changes = [Transfer(np.zeros(one.size), one) for one in (script.d_s_change, script.d_q_change)]
        issue = from_launcher(plan, self.stream, [*sweep * plan.stride, *changes])

        def run() -> None:
            for done in range(plan.stride, script.max_sweeps + 1, plan.stride):
                issue(None)
                if reported(done, max(one.target.max() for one in changes)) < GOAL:
                    break

        return run

    def form(self, plan: Plan) -> Run:
        sweep, changes, on_card = (
            self._sweep(plan),
            (script.d_s_change, script.d_q_change),
            "graph-while" in plan,
        )
        if plan.launcher == "cuda":
            return self._compiled(plan, sweep)
        if on_card:
            sweep.append(Call(largest_change, blocks_for(script.n_students), THREADS, (*changes, self.gauge)))
        readers = [reader(one, plan) for one in changes]

        def reached(done: int) -> bool:
            return reported(done, max(read().max() for read in readers)) < GOAL

        test = Convergence(self.gauge, GOAL, reached, is_cleared=on_card)
        return Loop(self.stream, script.max_sweeps, lambda _: sweep, test=test).form(plan)

    def result(self) -> list[Array]:
        return [self.ability.copy_to_host(), self.difficulty.copy_to_host()]


def reported(done: int, biggest: float) -> float:
    if done % 5 == 1:
        print("sweep", done - 1, "largest change", biggest)
    return biggest


PROGRAM = Quiz.program()
