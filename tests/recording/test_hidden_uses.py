"""Scripts in which the host does more than their calls to CUDA show. No row that would break one is `checked`."""

from pathlib import Path

import pytest

from gpusim import Launch, Readback, Sync
from gpusim.workload import Change
from tests.recording.toy_studies import checked, of_kind, outline, studied

pytestmark = pytest.mark.usefixtures("toy_card")
REPLAYING = {"graph", "graph-while", "persistent", "device-loop", "fewer-syncs"}


@pytest.mark.parametrize(
    ("set_up", "is_removable"),
    [
        ("", True),
        ("cupy.malloc_managed(8)", False),
        ("pinned = cuda.pinned_array(8)", True),
        ("address = cuda.pinned_array(8).ctypes.data", False),
    ],
)
def test_a_frameworks_sync_may_be_needed_where_a_kernel_can_reach_the_hosts_memory(set_up, is_removable):
    workload = studied(f"""
        import cupy
        {set_up}
        x = cupy.ndarray(1.0)
        for _ in range(100):
            x = x * 2
            cupy.synchronize()
    """)
    assert outline(workload.steps) == [(100, ["cupy_multiply", Sync if is_removable else Readback])]
    assert ("fewer-syncs" in checked(workload)) == is_removable


@pytest.mark.parametrize(
    ("statement", "use"), [("pass", "output"), ("view[0] = step", None), ("if flag[0]: break", None)]
)
def test_any_wait_may_be_needed_if_the_loop_uses_a_mapped_array_on_the_host(statement, use):
    workload = studied(f"""
        flag = cuda.mapped_array(8)
        view = flag[:1]
        for step in range(50):
            scale[4, 64](flag, 1)
            print(u[0])
            {statement}
    """)
    assert of_kind(workload, Readback)[0].use == use


def test_a_mapped_array_that_is_rewritten_with_no_wait_is_an_unknown_change():
    workload = studied("""
        factor = cuda.mapped_array(8)
        for step in range(50):
            factor[0] = step
            scale[4, 64](u, factor)
    """)
    assert not REPLAYING & checked(workload)


def test_records_arrays_with_no_dimension_and_arrays_in_tuples_are_host_arrays():
    workload = studied("""
        record, single, table = np.zeros(1, "f8,i8")[0], np.array(1.0), np.ones(8)
        for step in range(50):
            scale[4, 64](u, record)
            scale[4, 64](u, single)
            scale[4, 64](u, (v, table))
            record["f0"] = single[...] = table[0] = step
    """)
    assert [[one.how for one in launch.changes] for launch in of_kind(workload, Launch)] == [["touched"]] * 3


@pytest.mark.parametrize(
    "body",
    [
        "scale[4, 64](u, 1); stream.add_callback(print)",
        "debugged[4, 64](u)",
        "scale[4, 64, 0, 8 * step](u, 1)",
        "(scale if chance[step] < 0.5 else relax)[4, 64](u, v)",
        "relax[4, 64](u, v); chance[step] < 0.6 and scale[4, 64](u, step)",
    ],
)
def test_a_loop_that_a_replay_would_change_has_no_checked_one(body):
    workload = studied(f"""
        stream, chance = cuda.stream(), np.random.default_rng(1).random(100)
        debugged = cuda.jit(debug=True)(lambda array: None)
        for step in range(100):
            {body}
    """)
    assert not {"graph", "fuse"} & checked(workload)


def test_a_counter_in_a_frameworks_expression_is_not_all_that_may_change():
    source = """
        import cupy
        x = cupy.ndarray(1.0)
        for step in range(100):
            x = x * step
    """
    workload = studied(source, start="")
    assert of_kind(workload, Launch)[0].changes == (Change("counter", "step"), Change("unknown"))
    assert not REPLAYING & checked(workload)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("(relax if step < 50 else scale)[4, 64](u, v)", [(50, ["relax"]), (50, ["scale"])]),
        ("relax[4, 64](u, v); step < 30 or scale[4, 64](u, 1)", [(30, ["relax"]), (70, ["relax", "scale"])]),
        ("relax[4, 64](u, v); step != 40 or scale[4, 64](u, 1)", [(40, ["relax"]), "relax", "scale", (59, ["relax"])]),
    ],
)  # fmt: skip
def test_the_phases_of_a_loop_keep_their_order(body, expected):
    assert outline(studied(f"for step in range(100): {body}").steps) == expected


def test_events_that_time_each_iteration_are_pointed_out():
    workload = studied("""
        start, end = cuda.event(), cuda.event()
        for step in range(50):
            scale[4, 64](u, 1)
            end.synchronize()
            print(cuda.event_elapsed_time(start, end))
    """)
    assert any("timer at app.py:24" in note for note in workload.notes)


def test_an_address_in_a_module_that_has_no_part_in_the_calls_changes_nothing():
    Path("other.py").write_text("def address(array):\n    return array.ctypes.data\n")
    loop = "for _ in range(20):\n    relax[4, 64](u, v)\n    cuda.synchronize()"
    workload = studied(f"import other, cupy\npinned = cuda.pinned_array(8)\n{loop}")
    assert len(of_kind(workload, Sync)) == 1
