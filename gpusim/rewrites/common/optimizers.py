"""What capturing asks of PyTorch's optimizers."""

from collections.abc import Iterator
from itertools import groupby

from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.structure import Steps, launches_in, map_lists
from gpusim.workload import Graph, Launch, Step
from gpusim.workload.steps import walk

# They update all their parameters with kernels of this name, and give each small tensor one block.
KERNEL = "multi_tensor_apply"
# For each group of parameters, Adam launches 7 such kernels, or 8 with weight decay.
_ADAM_KERNELS = (7, 8)
# With capturable=True it works out its bias corrections on the card, and applies them one tensor at a time.
_MORE_A_GROUP, _MORE_A_TENSOR = 8, 2
_MOST_TENSORS_A_LAUNCH, _SCALAR_BYTES = 110, 4


def is_update(step: Step) -> bool:
    return isinstance(step, Launch) and step.kernel.startswith(KERNEL)


def capturable(draft: Draft, nodes: Steps) -> Steps:
    """A graph's nodes, with the kernels that Adam then adds. Without that setting PyTorch raises an error."""
    if not any(map(is_update, launches_in(nodes))):
        return nodes
    draft.check("the optimizer can be captured; Adam and its kin need capturable=True", False)
    draft.assume("capturable=True adds small kernels to Adam; with fused=True too it has only two")
    if any(isinstance(step, Graph) for step in walk(nodes)):
        return nodes  # It has been captured before.

    def blocks(step: Step) -> int:
        return draft.kernels[step.kernel].blocks if isinstance(step, Launch) and is_update(step) else 0

    def with_corrections(steps: Steps) -> Iterator[Step]:
        for tensors, (*run, last) in groupby(steps, blocks):
            yield from (*run, last)
            if tensors and isinstance(last, Launch) and len(run) + 1 in _ADAM_KERNELS:
                count = _MORE_A_GROUP + _MORE_A_TENSOR * min(tensors, _MOST_TENSORS_A_LAUNCH)
                yield from [
                    draft.moving("bias correction", _SCALAR_BYTES, _SCALAR_BYTES, last.stream)
                ] * count

    return map_lists(nodes, lambda steps, owner: list(with_corrections(steps)))
