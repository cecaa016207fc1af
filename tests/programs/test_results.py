import gzip
from pathlib import Path

import pytest
from msgspec.structs import replace

import calibration
from calibration.validation.results import Case, ValidationRun, VariantResult, merged, read_run, write_run
from gpusim.errors import GpusimError
from gpusim.workload import Kernel, Launch, Workload
from gpusim.workload.toml import from_table, to_table

ROWS = Workload(
    kernels={"rows": Kernel(block=64, items=[3, 1, 400], duration="5 us")}, steps=[Launch("rows")]
)
RUN = ValidationRun(
    machine={"card": "Test card"},
    cases=[
        Case(
            "rows",
            "small",
            to_table(ROWS),
            [20.5, 21.0],
            [
                VariantResult("graph", ["graph"], times_us=[10.0, 11.5], matched=True),
                VariantResult("own", workload=to_table(ROWS), times_us=[9.0], pending_launch_limit=4096),
                VariantResult("persistent", ["persistent"], error="it failed"),
            ],
        )
    ],
    skipped=["rows, dependent-launch: needs compute capability 9.0"],
)


def test_a_run_survives_being_saved_and_read(tmp_path):
    write_run(RUN, tmp_path / "run.json.gz")
    again = read_run(tmp_path / "run.json.gz")
    assert again == RUN
    assert from_table(again.cases[0].workload) == ROWS


def test_the_first_format_stays_readable(tmp_path):
    (tmp_path / "run.json.gz").write_bytes(
        gzip.compress((Path(__file__).parent / "format_1.json").read_bytes())
    )
    found = read_run(tmp_path / "run.json.gz")
    # Its workloads are in their first format too.
    for holder in (found.cases[0], found.cases[0].variants[1]):
        holder.workload.update(to_table(from_table(holder.workload)))
    assert found == replace(RUN, format=1)


def test_a_run_of_the_second_format_is_still_scored_from_its_observations_and_traces():
    sample = Path(__file__).parents[1] / "formats" / "validation_2.json.gz"
    studied = calibration.validate(sample, profile="h200").to_dict()["studies"]["programs"]
    assert {one["program"] for one in studied} == {"floyd", "mean_shift", "scan_alignment"}
    for one in studied:
        assert len(one["forms"]) >= 10 and all(abs(form["error"]) < 0.5 for form in one["forms"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"{}", "not gzip data"),
        (gzip.compress(b'{"format": 1}')[:-5], "cut short"),
        (gzip.compress(b"[1]"), "not the results of a validation run"),
        (gzip.compress(b'{"format": 1, "machine": {}}'), "cases"),
        (gzip.compress(b'{"format": 3, "machine": 7}'), "upgrade gpusim"),
        (None, "cannot read the file"),
    ],
    ids=range(6),  # gzip stamps the time, and parallel workers must agree on the names
)
def test_a_bad_file_gets_a_message_with_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "run.json.gz").write_bytes(content)
    with pytest.raises(GpusimError, match=f"run.json.gz: .*{cause}"):
        read_run(tmp_path / "run.json.gz")


def test_a_piece_is_added_to_a_run_and_replaces_its_namesake():
    again, other = Case("rows", "small", times_us=[3.0]), Case("rows", "large", times_us=[9.0])
    assert merged(RUN, ValidationRun(RUN.machine, [other])).cases == [*RUN.cases, other]
    assert merged(RUN, ValidationRun(RUN.machine, [again])) == replace(RUN, cases=[again])
    with pytest.raises(GpusimError, match="from the Test card"):
        merged(RUN, ValidationRun({"card": "Another card"}, [other]))
