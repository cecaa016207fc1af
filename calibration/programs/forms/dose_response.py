"""Gradient descent in PyTorch, whose loss is only logged. `fuse` is `torch.compile` on the loss and the update."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from calibration.programs.forms.frameworks import torch_graph, torch_while
from calibration.programs.forms.plans import QUIET, Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts import dose_response as script
from calibration.runtime.driver import Array

EPOCHS, COMPOUNDS = script.EPOCHS, script.N_COMPOUNDS


class Screen(Forms):
    names = (
        "graph",
        QUIET,
        *graphs(10, after=QUIET),
        "graph-while",
        "fuse",
        "fuse + graph",
        *graphs(10, 32, after=f"{QUIET} + fuse"),
        "fuse + graph-while",
    )

    def __init__(self) -> None:
        super().__init__()
        self.model = script.Hill(COMPOUNDS).cuda()
        self.start = [one.detach().clone() for one in self.model.parameters()]
        self.velocity = [torch.zeros_like(one) for one in self.start]
        self.compiled = torch.compile(self.loss), torch.compile(self.update)
        self.log, self.history = torch.zeros(EPOCHS, device="cuda"), list[float]()
        self.place = torch.zeros(1, dtype=torch.int64, device="cuda")

    @staticmethod
    def tolerance(plan: Plan) -> float:
        return 1e-3 if "fuse" in plan else 1e-6

    def reset(self) -> None:
        for now, start in zip(self.model.parameters(), self.start, strict=True):
            now.detach().copy_(start)
        for one in (*self.velocity, self.log, self.place):
            one.zero_()
        self.history = []

    def loss(self) -> Array:
        return ((self.model(script.x) - script.y) ** 2).sum() + 0.01 * (self.model.log_slope**2).sum()

    def update(self) -> None:
        for parameter, velocity in zip(self.model.parameters(), self.velocity, strict=True):
            velocity.mul_(0.9).add_(parameter.grad)
            parameter -= 0.03 * velocity

    def _note(self, loss: float) -> None:
        self.history.append(loss / COMPOUNDS)
        if len(self.history) % 25 == 1:
            print(f"epoch {len(self.history) - 1:3d}  loss per compound {self.history[-1]:.5f}")

    def _graph_while(self, step: Callable[[], Array]) -> Run:
        def logged_step() -> None:
            self.log.index_copy_(0, self.place, step().reshape(1))
            self.place += 1

        self.reset()
        return torch_while(self.stream, logged_step, EPOCHS)

    def _logging(self, plan: Plan, step: Callable[[], Array]) -> Run:
        """The loop with no wait: each loss goes to a log on the card."""
        stride, log = plan.stride, self.log
        if "graph-while" in plan:
            return self._graph_while(step)
        losses: dict[int, Array] = {}

        def steps(count: int) -> None:
            losses[count] = step() if count == 1 else torch.stack([step() for _ in range(count)])

        counts = {first: min(stride, EPOCHS - first) for first in range(0, EPOCHS, stride)}
        advance: dict[int, Run] = {count: partial(steps, count) for count in counts.values()}
        if plan.unroll:
            advance = {count: torch_graph(one) for count, one in advance.items()}

        def run() -> None:
            for first, count in counts.items():
                advance[count]()
                log[first : first + count] = losses[count]

        return run

    def form(self, plan: Plan) -> Run:
        loss_of, update = self.compiled if "fuse" in plan else (self.loss, self.update)
        last: list[Array] = [None]

        def step() -> Array:
            self.model.zero_grad()
            loss = loss_of()
            loss.backward()
            with torch.no_grad():
                update()
            last[0] = loss.detach()
            return last[0]

        if plan.every == 0 or "graph-while" in plan:
            descend = self._logging(plan, step)

            def logged() -> None:
                descend()
                for loss in self.log.tolist():
                    self._note(loss)

            return logged
        advance = torch_graph(step) if plan.unroll else step

        def run() -> None:
            for _ in range(EPOCHS):
                advance()
                self._note(last[0].item())

        return run

    def result(self) -> list[Array]:
        return [np.array(self.history), *(one.detach().cpu().numpy() for one in self.model.parameters())]


PROGRAM = Screen.program()
