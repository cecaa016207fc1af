"""Minibatches that the host picks and uploads, a loss that is only added up, and a held-out loss each epoch.

`fuse` is `torch.compile` on the loss, and on the update written out as tensor expressions.
With fewer syncs, an epoch's losses go to a log on the card, which is read at its end.
The uploads are of pageable memory, so they stay outside a graph, and a graph ends with its epoch at the latest.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch

from calibration.programs.forms.accepted import GRAPH, accept
from calibration.programs.forms.frameworks import torch_graph
from calibration.programs.forms.plans import QUIET, Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts import concrete_strength_torch as script
from calibration.runtime.driver import Array

TRAIN, BATCH, EPOCHS, RATE, MOMENTUM = script.TRAIN, script.BATCH, script.EPOCHS, 0.03, 0.9
BATCHES = TRAIN // BATCH
# Trains on each of some lists of rows, and returns the losses on the card.
Steps = Callable[[Sequence[Array]], Array]


class Concrete(Forms):
    names = (
        "graph",
        QUIET,
        *graphs(10, after=QUIET),
        "fuse",
        "fuse + graph",
        f"{QUIET} + fuse",
        *graphs(10, after=f"{QUIET} + fuse"),
    )

    def __init__(self) -> None:
        super().__init__()
        self.x, self.y = script.make_mixes()
        self.held_out = self.x[TRAIN:].cuda(), self.y[TRAIN:].cuda()
        self.model, self.loss_fn = script.make_model().cuda(), torch.nn.MSELoss()
        self.weights = list(self.model.parameters())
        self.start = [one.detach().clone() for one in self.weights]
        self.optimizer = torch.optim.SGD(self.weights, lr=RATE, momentum=MOMENTUM)
        self.velocities = [torch.zeros_like(one) for one in self.start]
        self.compiled = torch.compile(self.loss), torch.no_grad()(torch.compile(self.update))
        self.history: list[tuple[float, float]] = []

    @staticmethod
    def tolerance(plan: Plan) -> float:
        return 1e-3 if "fuse" in plan else 1e-5

    def reset(self) -> None:
        torch.default_generator.manual_seed(0)
        for now, start in zip(self.weights, self.start, strict=True):
            now.detach().copy_(start)
        for one in (*self.velocities, *(state["momentum_buffer"] for state in self.optimizer.state.values())):
            one.zero_()
        self.history = []

    def loss(self, inputs: Array, targets: Array) -> Array:
        return self.loss_fn(self.model(inputs), targets)

    def update(self) -> None:
        for weight, velocity in zip(self.weights, self.velocities, strict=True):
            velocity.mul_(MOMENTUM).add_(weight.grad)
            weight.sub_(RATE * velocity)

    def _note(self, running: float, held_out: float) -> None:
        self.history.append((running / BATCHES, held_out))
        print(f"epoch {len(self.history)}: train {running / BATCHES:.4f}, held out {held_out:.4f}")

    def _plain(self) -> None:
        x, y, optimizer, device = self.x, self.y, self.optimizer, torch.device("cuda")
        for _ in range(EPOCHS):
            order, running = torch.randperm(TRAIN), 0.0
            for start in range(0, TRAIN, BATCH):
                rows = order[start : start + BATCH]
                inputs, targets = x[rows].to(device), y[rows].to(device)
                optimizer.zero_grad()
                loss = self.loss(inputs, targets)
                loss.backward()
                optimizer.step()
                running += loss.item()
            with torch.no_grad():
                self._note(running, self.loss(*self.held_out).item())

    def _steps(self, plan: Plan, count: int) -> Steps:
        x, y, device, is_quiet = self.x, self.y, torch.device("cuda"), plan.every == 0
        loss_of, update = self.compiled if "fuse" in plan else (self.loss, self.optimizer.step)

        def step(inputs: Array, targets: Array) -> Array:
            self.optimizer.zero_grad()
            loss = loss_of(inputs, targets)
            loss.backward()
            update()
            return loss.detach()

        if not plan.unroll:
            return lambda batches: step(
                *(data[batches[0]].to(device, non_blocking=is_quiet) for data in (x, y))
            )
        kept, last = [(x[:BATCH].cuda(), y[:BATCH].cuda()) for _ in range(count)], list[Array]()

        def issue() -> None:
            last[:] = [step(*kept[0]) if count == 1 else torch.stack([step(*pair) for pair in kept])]

        replay = torch_graph(issue)

        def steps(batches: Sequence[Array]) -> Array:
            for (inputs, targets), rows in zip(kept, batches, strict=True):
                inputs.copy_(x[rows], non_blocking=is_quiet)
                targets.copy_(y[rows], non_blocking=is_quiet)
            replay()
            return last[0]

        return steps

    def _evaluation(self, plan: Plan) -> Callable[[], Array]:
        last = list[Array]()

        def issue() -> None:
            with torch.no_grad():
                last[:] = [self.loss(*self.held_out)]

        evaluate = torch_graph(issue) if plan.unroll else issue
        return lambda: (evaluate(), last[0])[1]

    def form(self, plan: Plan) -> Run:
        accept(plan, ["?fuse", "?graph"], [QUIET, "?fuse", f"?{GRAPH}"])
        if plan.is_plain:
            return self._plain
        spans = [slice(first, min(first + plan.stride, BATCHES)) for first in range(0, BATCHES, plan.stride)]
        steps = cache(lambda count: self._steps(plan, count))
        parts = [(span, steps(span.stop - span.start)) for span in spans]
        evaluate, log = self._evaluation(plan), torch.zeros(BATCHES, device="cuda")

        def waiting() -> None:
            for _ in range(EPOCHS):
                batches = torch.randperm(TRAIN).split(BATCH)
                self._note(sum(train(batches[span]).item() for span, train in parts), evaluate().item())

        def logging() -> None:
            for _ in range(EPOCHS):
                batches = torch.randperm(TRAIN).split(BATCH)
                for span, train in parts:
                    log[span] = train(batches[span])
                self._note(sum(log.tolist()), evaluate().item())

        return logging if plan.every == 0 else waiting

    def result(self) -> list[Array]:
        return [np.array(self.history), *(one.detach().cpu().numpy() for one in self.weights)]


PROGRAM = Concrete.program()
