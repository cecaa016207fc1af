"""Loops in which a detail decides whether a rewrite keeps the results."""

from pathlib import Path

import pytest

import gpusim
from calibration.recording import study
from gpusim import Copy, Launch, Readback, Repeat
from gpusim.errors import NotPossible
from gpusim.views.sketch import sketch
from gpusim.workload import Change
from gpusim.workload.steps import launch_counts
from tests.recording.toy_studies import checked, of_kind, outline, studied, write

pytestmark = pytest.mark.usefixtures("toy_card")


def changes(workload, rewrite):
    return " ".join(gpusim.predict(workload, rewrite=rewrite).changes)


def sketched(workload, name):
    return sketch(workload, next(row for row in gpusim.compare(workload).rewrites if row.name == name))


@pytest.mark.parametrize("copy", ["v.copy_to_device(table[i])", "table[i].copy_to_device(u)"])
def test_a_copy_whose_address_moves_is_replayed_as_a_kernel_with_a_counter(copy):
    workload = studied(f"""
        table = cuda.device_array((50, 8))
        for i in range(50):
            {copy}
            relax[4, 64](v, u)
    """)
    assert of_kind(workload, Copy)[0].changes == (Change("counter", "table"),)
    for rewrite in ("graph", "graph-while", "persistent"):
        assert "let a kernel make the copy at app.py:22; work out table from" in changes(workload, rewrite)


def test_a_copy_between_the_same_arrays_stays_a_copy():
    workload = studied("for i in range(50):\n    v.copy_to_device(u)\n    relax[4, 64](v, u)")
    assert of_kind(gpusim.predict(workload, rewrite="graph").workload, Copy) == of_kind(workload, Copy)


def test_a_copy_whose_size_changes_cannot_be_replayed():
    workload = studied("for i in range(1, 9):\n    v[:i].copy_to_device(u[:i])\n    relax[4, 64](v, u)")
    with pytest.raises(NotPossible, match=":21 changes its size"):
        changes(workload, "graph")


def test_views_that_differ_only_in_their_strides_are_other_arguments():
    workload = studied("""
        table = cuda.device_array(400)
        for i in range(1, 50):
            scale[4, 64](table[: 8 * i : i], 1)
    """)
    assert of_kind(workload, Launch)[0].changes == (Change("shape", "table"),)


@pytest.mark.parametrize(
    ("statement", "how"),
    [("if i == 7: best = out", "computed"), ("best = out if i == 7 else v", "computed"), ("pass", "new")],
)
def test_a_new_buffer_that_is_sometimes_set_aside_outlives_its_iteration(statement, how):
    workload = studied(f"""
        if __name__ == "__main__":
            for i in range(20):
                out = cuda.device_array(8)
                same = out
                relax[4, 64](u, same)
                {statement}
    """)
    assert [change.how for change in of_kind(workload, Launch)[0].changes] == [how]


@pytest.mark.parametrize(
    ("second", "is_safe"), [("table[4:12]", False), ("table[:8].reshape(2, 4)", False), ("table[8:]", True)]
)
def test_host_arrays_that_overlap_cannot_be_converted_one_by_one(second, is_safe):
    workload = studied(f"""
        table = np.ones(16)
        first, second = table[:8], {second}
        for i in range(20):
            relax[4, 64](first, first)
            relax[4, 64](second, second)
    """)
    assert ("device-arrays" in checked(workload)) == is_safe
    assert any("overlaps another" in note for note in workload.notes) != is_safe


def test_a_readback_may_be_the_only_wait_before_the_host_refills_an_upload():
    workload = studied("""
        table, stream, log = cuda.pinned_array(8), cuda.stream(), []
        for i in range(50):
            table[:] = i
            v.copy_to_device(table, stream=stream)
            relax[4, 64, stream](v, u)
            log.append(u[0])
    """)
    conditions = gpusim.predict(workload, rewrite="fewer-syncs:every=0").conditions
    assert any(one.silent and "refill" in one.text for one in conditions)


def test_a_loop_that_met_its_own_limit_gets_no_further_iterations():
    workload = studied("""
        error, step = 1, 0
        while error > 1e-30 and step < 25:
            relax[4, 64](u, u)
            error, step = u[0], step + 1
    """)
    after = gpusim.predict(workload, rewrite="fewer-syncs:every=10").workload
    assert launch_counts(after.steps).total() == 25


def test_an_occasional_call_that_opens_the_loop_stays_first_and_must_keep_its_iterations():
    workload = studied("""
        for i in range(200):
            if i % 10 == 0:
                scale[4, 64](u, 2)
            relax[4, 64](u, v)
    """)
    assert outline(workload.steps) == [(20, ["scale", (10, ["relax"])])]
    for rewrite in ("graph", "graph-while"):
        assert "keep scale at app.py:22 in the same iterations" in changes(workload, rewrite)
    assert "The counts are averages" in sketched(workload, "graph")


def test_nested_loops_have_no_occasional_calls():
    workload = studied("""
        for i in range(20):
            scale[4, 64](u, 2)
            for j in range(30):
                relax[4, 64](u, v)
    """)
    assert len(of_kind(workload, Repeat)) == 2 and "same iterations" not in changes(workload, "graph")


@pytest.mark.parametrize(("last", "is_in_the_middle"), [("scale[4, 64](v, 2)", True), ("pass", False)])
def test_what_follows_a_test_must_be_skipped_on_the_card_too(last, is_in_the_middle):
    workload = studied(f"""
        for i in range(100):
            relax[4, 64](u, u)
            if u[0] < 1e-8:
                break
            {last}
    """)
    assert ("skip scale at app.py:24" in changes(workload, "graph-while")) == is_in_the_middle


def test_the_sketch_keeps_the_shorter_graph_for_what_is_left_over():
    code = sketched(studied("for i in range(137):\n    relax[4, 64](u, v)"), "graph:unroll=32")
    assert "for i in range(4):" in code and "launches(9)" in code


def test_the_sketch_does_not_choose_between_swapped_buffers_for_a_readback():
    workload = studied("""
        for i in range(200):
            relax[4, 64](u, v)
            u, v = v, u
            if i % 50 == 0:
                print(u.copy_to_host())
    """)
    assert of_kind(workload, Readback) and "u_or_v.copy_to_host" in sketched(workload, "graph")


@pytest.mark.parametrize(
    ("statement", "is_kept"),
    [
        ("history.append(error)", True),
        ("table[i] = error", True),
        ("total += error", True),
        ("print(error)", False),
        ("total = 0; total += error", False),
    ],
)
def test_a_tested_value_that_is_also_kept_is_logged_on_the_card(statement, is_kept):
    workload = studied(f"""
        history, table, total = [], np.zeros(100), 0
        for i in range(100):
            relax[4, 64](u, u)
            error = u[0]
            {statement}
            if error < 1e-8:
                history.append(error)
                break
        history.append(error)
    """)
    for rewrite in ("fewer-syncs:every=9", "graph-while", ["fewer-syncs:every=9", "graph-while"]):
        after = gpusim.predict(workload, rewrite=rewrite).workload
        assert launch_counts(after.steps)["log", None] == 27 * is_kept


def test_frames_that_are_saved_behind_a_test_keep_the_loop_on_the_host():
    workload = studied("""
        field = cuda.to_device(np.ones(1000))
        for i in range(30):
            relax[4, 64](field, field)
            frame = field.copy_to_host()
            if np.isnan(frame).any():
                break
            np.save(f"frame{i}.npy", frame)
    """)
    assert "graph" in (safe := checked(workload))
    assert not safe & {"persistent", "graph-while", "fewer-syncs"}


@pytest.mark.parametrize(
    "ending", ["if u[0] < 1e-8: return u.copy_to_host()", "if u[0] < 1e-8 and v[0] < 2: break"]
)
def test_a_readback_on_the_way_out_of_a_loop_does_not_make_its_test_steer(ending):
    workload = studied(f"""
        def solve():
            for i in range(100):
                relax[4, 64](u, u)
                {ending}
        solve()
    """)
    assert of_kind(workload, Readback)[0].use == "convergence"


def test_three_time_levels_need_three_buffers():
    workload = studied("""
        older = u
        for i in range(30):
            new = cuda.device_array(8)
            relax[4, 64](u, new)
            relax[4, 64](older, new)
            older, u = u, new
    """)
    assert "make 3 of each" in changes(workload, "allocate-once")
    assert "capture 3 graphs" in changes(workload, ["allocate-once", "graph"])


def test_a_constant_that_goes_to_rotating_buffers_needs_a_graph_for_each():
    workload = studied("""
        zeros, buffers = np.zeros(8), [cuda.device_array(8) for _ in range(3)]
        for i in range(30):
            buffers[i % 3].copy_to_device(zeros)
            scale[4, 64](u, 2)
    """)
    assert "capture 3 graphs" in changes(workload, "graph")


@pytest.mark.parametrize(
    ("inside", "after", "how"),
    [
        ("", "for rate, curve in curves.items(): pass", "computed"),
        ("rate += curves.get(1, [0])[0]", "", "readback"),
    ],
)
def test_a_name_that_is_used_again_after_the_loop_does_not_tie_it_to_a_result(inside, after, how):
    workload = studied(f"""
        def main():
            curves = {{}}
            for rate in (1, 3, 4, 9, 11, 20):
                {inside}
                scale[4, 64](u, rate)
                curves[rate] = u.copy_to_host()
            {after}
        main()
    """)
    assert of_kind(workload, Launch)[0].changes == (Change(how, "rate"),)


def test_a_name_that_is_set_after_the_loop_may_carry_a_result_into_the_next_call():
    workload = studied("""
        def phase(h, rate):
            for i in range(40):
                scale[4, 64](u, rate[0])
                relax[4, 64](u, u)
                u.copy_to_host(h)
            first = h[:1]
            return first
        h = np.ones(8)
        phase(h, phase(h, np.ones(1)))
    """)
    assert {one.use for one in of_kind(workload, Readback)} == {"steers"}


def test_a_framework_outside_site_packages_is_not_taken_for_the_scripts_own_code():
    for name in ("triton", "helpers"):
        Path(name).mkdir()
        Path(name, "__init__.py").write_text(f"NAME = '{name}'")
    observation = study.observe(write("import helpers, triton\nfor i in range(9):\n    relax[4, 64](u, v)"))
    folders = {Path(one.path).parent.name for one in observation.watch.sources}
    assert folders & {"triton", "helpers"} == {"helpers"}
