"""The hash chain of `inlined_function.py`, written with calls to one copy of its mixing function."""

from calibration.programs.inlined_function import INSTRUCTION_BYTES, Chains, inline, outline
from calibration.programs.program import Program, Variant, with_facts
from gpusim.workload import Function, Workload


def add_facts(chains: Chains, recorded: Workload) -> Workload:
    sizes = chains.code_bytes(outline(chains.sites))
    function_bytes = next(size for name, size in sizes.items() if name.startswith(".text.called_"))
    facts = {
        "code_size": sum(sizes.values()),
        "called": Function(chains.sites, function_bytes),
        "instructions": chains.links * chains.sites * function_bytes // INSTRUCTION_BYTES,
        "branches": chains.links,
    }
    return with_facts(recorded, hash_chain=facts)


PROGRAM = Program(
    problem=Chains,
    sizes={
        "small": (30, 64, 8, 300),
        "medium": (100, 128, 128, 40),
        "large": (1000, 128, 32, 150),
        "held back": (260, 128, 64, 60),
    },
    plain=lambda chains: chains.run(outline(chains.sites)),
    variants=[Variant(["inline"], lambda chains: chains.run(inline(chains.sites)))],
    add_facts=add_facts,
    tolerance=0,
)
