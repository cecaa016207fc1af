"""Adam in PyTorch, whose loss is only logged. A graph needs Adam's `capturable`, which counts the steps on the card.

`fuse` is `torch.compile` on the misfit, and on Adam's update written out as tensor expressions.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from calibration.programs.forms.frameworks import torch_graph, torch_while
from calibration.programs.forms.plans import QUIET, Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts import quake_locator_torch as script
from calibration.runtime.driver import Array

ITERATIONS, PRINT_EVERY = script.ITERATIONS, 50
GROUPS = [{"params": group["params"], "lr": group["lr"]} for group in script.optimizer.param_groups]
UNKNOWNS = [one for group in GROUPS for one in group["params"]]
RATES = [group["lr"] for group in GROUPS for _ in group["params"]]
BETAS, EPS = script.optimizer.defaults["betas"], script.optimizer.defaults["eps"]
# The script's last loss keeps autograd's nodes tied to the default stream, which cannot be captured.
del script.loss


class Swarm(Forms):
    names = (
        "graph",
        QUIET,
        *graphs(10, 32, after=QUIET),
        "graph-while",
        "fuse",
        "fuse + graph",
        f"{QUIET} + fuse",
        *graphs(10, 32, 100, after=f"{QUIET} + fuse"),
        "fuse + graph-while",
    )

    def __init__(self) -> None:
        super().__init__()
        self.eager, self.capturable = (
            torch.optim.Adam([dict(group) for group in GROUPS], capturable=flag) for flag in (False, True)
        )
        self.means, self.squares = ([torch.zeros_like(one) for one in UNKNOWNS] for _ in range(2))
        self.corrections = [torch.zeros(1, device=script.device) for _ in BETAS]
        self.compiled = torch.compile(script.misfit), torch.compile(self.update)
        self.log, self.losses = torch.zeros(ITERATIONS, device=script.device), list[float]()
        self.place = torch.zeros(1, dtype=torch.int64, device=script.device)

    @staticmethod
    def tolerance(plan: Plan) -> float:
        return 1e-3 if plan.unroll or "fuse" in plan or "graph-while" in plan else 1e-6

    def reset(self) -> None:
        states = [*self.eager.state.values(), *self.capturable.state.values()]
        ours = *self.means, *self.squares, *self.corrections, self.log, self.place
        for one in (*UNKNOWNS, *ours, *(value for state in states for value in state.values())):
            one.detach().zero_()
        script.position.detach()[:, 2].fill_(8.0)
        self.losses = []

    def update(self) -> None:
        for correction, beta in zip(self.corrections, BETAS, strict=True):
            correction.mul_(beta).add_(1 - beta)
        for unknown, mean, square, rate in zip(UNKNOWNS, self.means, self.squares, RATES, strict=True):
            mean.mul_(BETAS[0]).add_((1 - BETAS[0]) * unknown.grad)
            square.mul_(BETAS[1]).add_((1 - BETAS[1]) * unknown.grad * unknown.grad)
            unknown.sub_(rate * mean / self.corrections[0] / ((square / self.corrections[1]).sqrt() + EPS))

    def _step(self, plan: Plan) -> Callable[[], Array]:
        optimizer = self.capturable if plan.unroll or "graph-while" in plan else self.eager
        misfit, update = script.misfit, optimizer.step
        if "fuse" in plan:
            misfit, update = self.compiled[0], torch.no_grad()(self.compiled[1])

        def step() -> Array:
            optimizer.zero_grad()
            loss = misfit()
            loss.backward()
            update()
            return loss.detach()

        return step

    def _steps(self, plan: Plan, count: int) -> Callable[[], Array]:
        """Makes this many steps, and returns their losses on the card."""
        step, last = self._step(plan), list[Array]()
        if not plan.unroll:
            return step

        def steps() -> None:
            last[:] = [step() if count == 1 else torch.stack([step() for _ in range(count)])]

        replay = torch_graph(steps)
        return lambda: (replay(), last[0])[1]

    def _into_log(self, plan: Plan) -> Run:
        if "graph-while" in plan:
            step = self._step(plan)

            def logged_step() -> None:
                self.log.index_copy_(0, self.place, step().reshape(1))
                self.place.add_(1)

            self.reset()
            return torch_while(self.stream, logged_step, ITERATIONS)
        steps = cache(lambda count: self._steps(plan, count))
        parts = [(part, steps(len(part))) for part in self.log.split(plan.stride)]
        return lambda: [part.copy_(advance()) for part, advance in parts]

    def _note(self, loss: float) -> None:
        if len(self.losses) % PRINT_EVERY == 0:
            print(f"iteration {len(self.losses)}: rms {np.sqrt(loss):.4f} s")
        self.losses.append(loss)

    def form(self, plan: Plan) -> Run:
        is_logged = plan.every == 0 or "graph-while" in plan
        advance: Callable[[], Array] = self._into_log(plan) if is_logged else self._steps(plan, 1)

        def run() -> None:
            if is_logged:
                advance()
            for loss in self.log.tolist() if is_logged else (advance().item() for _ in range(ITERATIONS)):
                self._note(loss)

        return run

    def result(self) -> list[Array]:
        return [np.array(self.losses), *(one.detach().cpu().numpy().copy() for one in UNKNOWNS)]


PROGRAM = Swarm.program()
