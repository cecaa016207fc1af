"""One run of a workload on one card."""

from dataclasses import dataclass
from functools import partial

from gpusim.cost.price_book import PriceBook
from gpusim.cost.prices import UNSCALED, Scales
from gpusim.cost.pricing import Pricer
from gpusim.engine.card import Card
from gpusim.engine.card_plan import CardPlan
from gpusim.engine.clock import CAUSES, LONGEST_PS, PS_PER_US, causes_ps, microseconds, picoseconds
from gpusim.engine.host import Host
from gpusim.engine.host_plan import HostPlan
from gpusim.engine.limits import check_size
from gpusim.engine.meter import Meter
from gpusim.engine.skipping import CardLoopWatch, HostLoopWatch
from gpusim.engine.timeline import Span, Timeline
from gpusim.errors import GpusimError
from gpusim.profiles import Profile
from gpusim.workload import Workload
from gpusim.workload.steps import WHOLE_DEVICE


@dataclass(frozen=True)
class Run:
    """The result of one simulation.

    `issue_us` is when the host had made its last call, and `full_queue_us` how long its calls were blocked by a full
    launch queue. `operations` counts those simulated, not skipped.
    """

    time_us: float
    breakdown_us: dict[str, float]
    issue_us: float
    one_off_us: float
    most_pending_launches: int
    operations: int
    spans: tuple[Span, ...]
    full_queue_us: float


def simulate(
    workload: Workload,
    profile: Profile,
    scales: Scales = UNSCALED,
    *,
    skip: bool = True,
    record: bool = False,
    book: PriceBook | None = None,
) -> Run:
    """Runs a checked workload. With `record`, nothing is skipped and the result holds every span.

    Runs that share a `book` price each kernel once.
    """
    check_size(workload.steps)
    card_plan = CardPlan(Pricer(workload, profile, scales, book))
    plan = HostPlan(card_plan)
    steps = plan.start() + plan.steps(workload.steps)
    timeline = Timeline() if record else None
    meter, skips = Meter(timeline), skip and not record
    card = Card(card_plan, list(plan.streams), meter, partial(CardLoopWatch, skips=skips))
    host = Host(card.clock, meter, profile, card.queues, partial(HostLoopWatch, card, skips=skips))
    process = card.clock.process(host.run(steps, plan.sync(WHOLE_DEVICE)))
    card.clock.run_out()
    if process.is_alive:
        stuck = ", ".join(stream.lane for stream in card.queues.streams.values() if stream.outstanding)
        raise GpusimError(f"the program never finishes: the host waits for {stuck}")
    card.runtime.check_pool()

    finish = card.queues.host_time + card.clock.skipped
    if picoseconds(finish) >= LONGEST_PS:
        raise GpusimError("the program would run for more than 10,000 years; check its times and counts")
    return Run(
        time_us=microseconds(finish),
        breakdown_us={cause: ps / PS_PER_US for cause, ps in zip(CAUSES, causes_ps(finish), strict=True)},
        issue_us=microseconds(host.issue_end),
        one_off_us=sum(
            profile["graph_build"] + nodes * profile["graph_build_per_node"] for nodes in plan.graph_sizes
        ),
        most_pending_launches=card.runtime.most_pending,
        operations=meter.operations,
        spans=timeline.spans(finish) if timeline else (),
        full_queue_us=microseconds(host.full_queue),
    )
