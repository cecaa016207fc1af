"""How the host and link on which a workload was recorded differ in speed from the profile's."""

from collections.abc import Mapping

from gpusim.profiles import PARAMETERS, Profile
from gpusim.units import parse_us
from gpusim.workload import Workload


def bare_launch_us(profile: Profile) -> float:
    return profile["launch_call"] + profile["numba_launch"]


def host_slowdown(workload: Workload, profile: Profile) -> float:
    """A call's time on the recorded host over its time on the profile's; 1 if the workload does not say."""
    for seen, usual_us in (
        (workload.bare_numba_launch, bare_launch_us(profile)),
        (workload.driver_launch, profile["launch_call"]),
    ):
        if seen and usual_us:
            return parse_us(seen) / usual_us
    return 1.0


def round_trip_us(profile: Profile) -> float:
    return profile["launch_latency"] + profile["sync_latency"]


def _delay_factors(workload: Workload, profile: Profile) -> dict[str, float]:
    factors: dict[str, float] = {}
    if workload.round_trip and round_trip_us(profile):
        ratio = parse_us(workload.round_trip) / round_trip_us(profile)
        factors |= {"launch_latency": ratio, "sync_latency": ratio}
    if workload.copy_handover and profile["copy_handover"]:
        factors["copy_handover"] = parse_us(workload.copy_handover) / profile["copy_handover"]
    return factors


def link_factors(workload: Workload, profile: Profile) -> dict[str, float]:
    """For each parameter of the link, its recorded value over the profile's."""
    factors, seen_gb_s, usual_gb_s = _delay_factors(workload, profile), 0.0, 0.0
    for way, given_gb_s, pageable_gb_s in (
        ("h2d", workload.h2d_gb_s, workload.pageable_h2d_gb_s),
        ("d2h", workload.d2h_gb_s, workload.pageable_d2h_gb_s),
    ):
        pinned, pageable = f"{way}_bandwidth", f"pageable_{way}_bandwidth"
        if given_gb_s:
            factors[pinned] = given_gb_s / profile[pinned]
            factors[pageable] = min(1.0, given_gb_s / profile[pageable])
        if pageable_gb_s:
            factors[pageable] = pageable_gb_s / profile[pageable]
        seen_gb_s += given_gb_s or profile[pinned]
        usual_gb_s += profile[pinned]
    return factors | {"duplex_bandwidth": seen_gb_s / usual_gb_s}


def _scaled(profile: Profile, factors: Mapping[str, float]) -> Profile:
    return profile.with_values(
        **{name: profile[name] * factor for name, factor in factors.items() if factor != 1}
    )


def with_slower_host(profile: Profile, slowdown: float) -> Profile:
    host = (name for name, parameter in PARAMETERS.items() if parameter.group == "host")
    return _scaled(profile, dict.fromkeys(host, slowdown))


def on_machine(profile: Profile, workload: Workload) -> Profile:
    """The profile with the host and the link that the workload was recorded on."""
    return _scaled(
        with_slower_host(profile, host_slowdown(workload, profile)), link_factors(workload, profile)
    )
