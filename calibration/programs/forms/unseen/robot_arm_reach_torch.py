"""Gradient descent with momentum in PyTorch, whose loss is only logged.

`fuse` is `torch.compile` on the loss, and on the update and the clamp written out as tensor expressions.
With no waits, the losses go to a log on the card. With rarer ones, the host reads several at once.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from calibration.programs.forms.accepted import FEWER_SYNCS, GRAPH, accept
from calibration.programs.forms.frameworks import torch_graph, torch_while
from calibration.programs.forms.plans import QUIET, Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts.unseen import robot_arm_reach_torch as script
from calibration.runtime.driver import Array

STEPS, TARGETS, REST, LIMIT = script.STEPS, script.N_TARGETS, script.REST_ANGLE, script.JOINT_LIMIT
RATE, MOMENTUM, PRINT_EVERY = 0.08, 0.85, 50
# Makes some steps, and returns their losses on the card.
Steps = Callable[[], Array]


class Arm(Forms):
    names = (
        "graph",
        QUIET,
        f"{QUIET} + graph:unroll=10",
        "graph-while",
        "fuse",
        "fuse + graph",
        *graphs(10, 32, 100, after=f"{QUIET} + fuse"),
        "fuse + graph-while",
    )

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.links, self.targets = torch.tensor(script.LINKS, device="cuda"), script.make_targets().to("cuda")
        self.angles = torch.full((TARGETS, len(script.LINKS)), REST, device="cuda", requires_grad=True)
        self.optimizer = torch.optim.SGD([self.angles], lr=RATE, momentum=MOMENTUM)
        self.velocity = torch.zeros_like(self.angles)
        self.compiled = torch.compile(self.loss), torch.no_grad()(torch.compile(self.update))
        self.log, self.losses = torch.zeros(STEPS, device="cuda"), list[float]()
        self.place = torch.zeros(1, dtype=torch.int64, device="cuda")

    @staticmethod
    def tolerance(plan: Plan) -> float:
        return 1e-3 if "fuse" in plan else 1e-6

    def reset(self) -> None:
        self.angles.detach().fill_(REST)
        buffers = (state["momentum_buffer"] for state in self.optimizer.state.values())
        for one in (self.velocity, self.log, self.place, *buffers):
            one.zero_()
        self.losses = []

    def loss(self) -> Array:
        miss = script.tip_position(self.angles, self.links) - self.targets
        posture = (self.angles - REST).pow(2).sum()
        return miss.pow(2).sum() + 1e-4 * posture

    def update(self) -> None:
        self.velocity.mul_(MOMENTUM).add_(self.angles.grad)
        self.angles.sub_(RATE * self.velocity).clamp_(-LIMIT, LIMIT)

    def _optimize(self) -> None:
        self.optimizer.step()
        with torch.no_grad():
            self.angles.clamp_(-LIMIT, LIMIT)

    def _note(self, loss: float) -> None:
        step = len(self.losses)
        self.losses.append(loss / TARGETS)
        if step % PRINT_EVERY == 0:
            print(f"step {step:3d}  loss {self.losses[-1]:.6f}")

    def _plain(self) -> None:
        for _ in range(STEPS):
            self.optimizer.zero_grad()
            loss = self.loss()
            loss.backward()
            self._optimize()
            self._note(loss.item())

    def _step(self, plan: Plan) -> Steps:
        loss_of, update = self.compiled if "fuse" in plan else (self.loss, self._optimize)

        def step() -> Array:
            self.optimizer.zero_grad()
            loss = loss_of()
            loss.backward()
            update()
            return loss.detach()

        return step

    def _steps(self, plan: Plan, count: int) -> Steps:
        step, last = self._step(plan), list[Array]()
        steps = step if count == 1 else lambda: torch.stack([step() for _ in range(count)])
        if not plan.unroll:
            return steps

        def issue() -> None:
            last[:] = [steps()]

        replay = torch_graph(issue)
        return lambda: (replay(), last[0])[1]

    def _parts(self, plan: Plan) -> list[tuple[Array, Steps]]:
        """Each part of the log, with the steps that it is for."""
        steps = cache(lambda count: self._steps(plan, count))
        return [(part, steps(len(part))) for part in self.log.split(plan.stride)]

    def _into_log(self, plan: Plan) -> Run:
        if "graph-while" not in plan:
            parts = self._parts(plan)
            return lambda: [part.copy_(advance()) for part, advance in parts]
        step = self._step(plan)

        def logged_step() -> None:
            self.log.index_copy_(0, self.place, step().reshape(1))
            self.place.add_(1)

        self.reset()  # The warm-up needs a place inside the log.
        return torch_while(self.stream, logged_step, STEPS)

    def _logging(self, plan: Plan) -> Run:
        descend = self._into_log(plan)

        def run() -> None:
            descend()
            for loss in self.log.tolist():
                self._note(loss)

        return run

    def _waiting(self, plan: Plan) -> Run:
        parts = self._parts(plan)

        def run() -> None:
            for _, advance in parts:
                losses = advance()
                for loss in losses.tolist() if losses.dim() else [losses.item()]:
                    self._note(loss)

        return run

    def form(self, plan: Plan) -> Run:
        accept(plan, [f"?{QUIET}|{FEWER_SYNCS}", "?fuse", f"?{GRAPH}"], [f"?{QUIET}", "?fuse", "graph-while"])
        if plan.is_plain:
            return self._plain
        return self._logging(plan) if plan.every == 0 or "graph-while" in plan else self._waiting(plan)

    def result(self) -> list[Array]:
        return [np.array(self.losses), self.angles.detach().cpu().numpy().copy()]


PROGRAM = Arm.program()
