"""Fits the measured cards and writes their built-in profiles. Run it in a clone:

    python -m calibration.fitting.built_in [CARD ...]

A fit takes minutes, so its result is kept beside the samples with a digest of them and of the code.
It is used again only while that digest holds.
"""

import hashlib
import json
import sys
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec

from calibration.fitting.machine_fit import all_cores
from calibration.fitting.measurements import BUILT_IN
from calibration.fitting.profile_fit import fit_profile, measurement_files
from gpusim.outputs import write_whole
from gpusim.profiles import Profile, write_profile

ROOT = Path(__file__).parents[2]
KEPT = "fit.json"
# All the code that a fitted value depends on. A test holds this against the fit's imports.
_SOURCES = (
    *(f"calibration/{folder}/**/*.py" for folder in ("benchmarks", "fitting")),
    *(f"gpusim/{folder}/**/*.py" for folder in ("cost", "engine", "profiles", "workload")),
    "gpusim/units.py",
)


@dataclass(frozen=True)
class CardFit:
    digest: str
    profile: Profile


def source_files() -> list[Path]:
    return [path for pattern in _SOURCES for path in sorted(ROOT.glob(pattern))]


def _digest(folder: Path) -> str:
    parts = [folder.name.encode()]
    parts += [path.read_text("utf-8").encode() for path in source_files()]
    parts += [path.read_bytes() for path in measurement_files([folder])]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def fit_card(folder: Path, executor: Executor | None = None) -> CardFit:
    """The fit of a folder of samples: the one kept there if nothing has changed since, or else a new one."""
    digest, path = _digest(folder), folder / KEPT
    if path.exists() and (kept := json.loads(path.read_bytes()))["digest"] == digest:
        return msgspec.convert(kept, CardFit)
    return CardFit(digest, fit_profile(measurement_files([folder]), folder.name, executor=executor).profile)


def keep_fit(folder: Path, executor: Executor | None = None) -> CardFit:
    """As `fit_card`, and keeps the result in the folder."""
    found = fit_card(folder, executor)
    write_whole(folder / KEPT, json.dumps(asdict(found), indent=1) + "\n")
    return found


def main() -> None:
    with all_cores() as executor:
        for folder in [BUILT_IN / card for card in sys.argv[1:]] or sorted(BUILT_IN.iterdir()):
            found = keep_fit(folder, executor)
            write_profile(
                found.profile, ROOT / "gpusim" / "profiles" / "cards" / f"{found.profile.name}.toml"
            )


if __name__ == "__main__":
    main()
