"""Timelines and observations that were recorded on real cards."""

import gzip
from pathlib import Path

import msgspec

from gpusim.importers.scripts.observation import Observation
from gpusim.importers.traces.timeline import Timeline

DATA = Path(__file__).with_name("data")


def timeline(name):
    return msgspec.json.decode(gzip.decompress((DATA / f"{name}.json.gz").read_bytes()), type=Timeline)


def observation(name):
    packed = (DATA / f"{name}.observation.json.gz").read_bytes()
    return msgspec.json.decode(gzip.decompress(packed), type=Observation)
