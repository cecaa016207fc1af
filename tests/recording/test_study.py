"""`gpusim study` on the toy card, where a launch takes the host 20 µs and a kernel's first one 100 ms more."""

import json
import os
from pathlib import Path

import pytest
import typer
from msgspec.structs import replace
from typer.testing import CliRunner

import gpusim
from calibration.recording import study
from calibration.recording.command import study_command
from gpusim import Copy, Host, Launch, Readback, Repeat
from gpusim.errors import GpusimError
from gpusim.importers.scripts.conversion import import_observation
from gpusim.importers.scripts.kernels import operator_name
from gpusim.importers.scripts.observation import Visit
from gpusim.profiles import find_profile
from gpusim.units import parse_us
from gpusim.workload import Change, Need, Use
from gpusim.workload.steps import launch_counts
from tests.recording.toy_studies import of_kind, outline, studied, write

pytestmark = pytest.mark.usefixtures("toy_card")


def command(source, *options):
    write(source)
    app = typer.Typer()
    app.command()(study_command)
    return CliRunner().invoke(app, [*options, "--", "app.py"])


def test_the_loop_is_timed_apart_from_compiling_set_up_and_the_final_copy_and_own_work_is_known_by_line():
    workload = studied("""
        work(5000)
        for step in range(100):
            work(250)
            relax[4, 64](u, v)
            u, v = v, u
            scale.forall(512)(u, step / 2)
        work(7000)
        u.copy_to_host()
    """)
    (loop,) = workload.steps
    own, first, second = loop.steps
    assert parse_us(workload.measured) == pytest.approx(100 * (250 + 2 * 20), abs=10)
    assert (loop.count, loop.at, parse_us(own.time), own.at, own.issuing) == (
        100,
        "app.py:21",
        250,
        "app.py:22",
        False,
    )
    assert [parse_us(kernel.launch_cost) for kernel in workload.kernels.values()] == [20, 20]
    assert (first.at, first.changes) == ("app.py:23", (Change("swap", "u"), Change("swap", "v")))
    assert first.uses == (Use("u", read=64), Use("v", written=32))
    assert first.needs == (Need("scale", "grid", "u"),)
    assert second.changes == (Change("swap", "v"), Change("counter", "step / 2"))
    assert max(row.speedup or 0 for row in gpusim.compare(workload).rewrites) < 290 / 250 + 0.01


def test_a_warm_up_call_is_left_out_and_a_falling_error_is_a_convergence_test():
    workload = studied("""
        def solve(u, v, most):
            for _ in range(most):
                v[0] = 0.0
                relax[4, 64](u, v)
                u, v = v, u
                if np.abs(u.copy_to_host()).max() < 2**-30:
                    break
        solve(u, v, 1)
        solve(u, v, 1000)
    """)
    assert outline(workload.steps) == [(31, [Copy, "relax", Readback])]
    assert of_kind(workload, Readback)[0].use == "convergence"


@pytest.mark.parametrize(("most", "launches"), [("MOST", 15), ("1, MOST + 1", 15), ("100", 20)])
def test_a_loop_that_ran_to_its_bound_gets_no_further_iterations(most, launches):
    workload = studied(
        f"""
        MOST = 15
        for step in range({most}):
            relax[4, 64](u, u)
            if u.copy_to_host()[0] < (4e-5 if {launches} > 15 else 1e-9):
                break
        """
    )
    after = gpusim.predict(workload, "fewer-syncs:every=10", profile="h100").workload
    assert launch_counts(after.steps).total() == launches


def test_a_while_node_does_not_overrun_a_bound_for_the_sake_of_its_swaps():
    workload = studied(
        """
        for step in range(15):
            relax[4, 64](u, v)
            u, v = v, u
            if u.copy_to_host()[0] < 1e-9:
                break
        """
    )
    for rewrites in (["graph-while"], ["fewer-syncs:every=4", "graph-while"], ["graph:unroll=10"]):
        after = gpusim.predict(workload, rewrites, profile="h100").workload
        assert launch_counts(after.steps)["relax", None] == 15


def test_a_graphs_kernels_take_the_time_of_a_usual_replay():
    workload = studied(
        """
        from cupti import toy_card
        shape = dict(grid_x=4, grid_y=1, grid_z=1, block_x=64, block_y=1, block_z=1, graph_id=1, name="node")
        resources = dict(registers_per_thread=16, static_shared_memory=0, dynamic_shared_memory=0)
        for step in range(21):
            duration_us = 50_000 if step == 10 else 30
            toy_card.call("cuGraphLaunch", "CONCURRENT_KERNEL", duration_us, **shape, **resources)
            cuda.synchronize()
        """
    )
    assert workload.kernels["node"].duration == "30 us"


def test_nested_loops_keep_their_mean_count_and_a_rare_checkpoint_stands_outside_the_common_body():
    workload = studied("""
        for step in range(40):
            for _ in range(20 + step % 3):
                relax[4, 64](u, v)
            if step % 10 == 9:
                saved = v.copy_to_host()
                work(900)
    """)
    assert outline(workload.steps) == [(4, [(10, [(21, ["relax"])]), Readback, Host])]
    assert [loop.varies for loop in of_kind(workload, Repeat)] == [False, False, True]
    assert (of_kind(workload, Readback)[0].use, parse_us(of_kind(workload, Host)[0].time)) == ("output", 900)


def test_a_value_that_becomes_an_argument_steers_even_through_a_helper():
    workload = studied("""
        def total(array):
            relax[4, 64](array, array)
            return float(array.copy_to_host().sum())
        while (size := total(u)) > 1e-6:
            scale[4, 64](v, 1 / size)
    """)
    assert of_kind(workload, Readback)[0].use == "steers"
    assert of_kind(workload, Launch)[1].changes == (Change("readback", "1 / size"),)


def test_allocations_in_the_loop_and_host_arrays_that_the_host_touches_are_seen():
    workload = studied("""
        table = np.ones(8)
        for _ in range(30):
            fresh = cuda.to_device(np.zeros(8))
            relax[4, 64](fresh, table)
            table += 1
    """)
    allocation, copy, launch = (step for step in workload.steps[0].steps)
    assert (allocation.allocates, copy.constant) == (64, True)
    assert parse_us(allocation.time) == pytest.approx(
        30, abs=2
    )  # The profiled run splits the one call in two.
    assert launch.changes == (Change("new", "fresh"), Change("touched", "table"))


def test_buffers_that_are_kept_are_not_made_one_and_each_run_reads_the_same_input(tmp_path):
    (tmp_path / "input").write_text("30\n")
    usual = os.dup(0)
    with (tmp_path / "input").open() as given:
        os.dup2(given.fileno(), 0)
    try:
        workload = studied("""
            frames = []
            for _ in range(int(input())):
                frame = cuda.device_array(8)
                relax[4, 64](u, frame)
                frames.append(frame)
        """)
    finally:
        os.dup2(usual, 0)
        os.close(usual)
    rows = gpusim.compare(workload).to_dict()["rewrites"]
    assert workload.measured and not workload.notes
    assert "a row of one array" in str(next(row for row in rows if row["name"] == "allocate-once"))


def test_any_kind_of_number_can_be_an_argument():
    workload = studied("""
        for step in range(10):
            for number in (True, np.float64(step), np.inf, 2**70):
                scale[4, 64](u, number)
    """)
    assert [len(launch.changes) for launch in of_kind(workload, Launch)] == [0, 1, 0, 0]


def test_a_loop_that_goes_round_once_is_set_up_and_what_it_reads_back_steers_nothing():
    workload = studied("""
        for block in range(1):
            start = float(u.copy_to_host()[0])
            work(4000)
            for step in range(50):
                scale[4, 64](u, start + step)
    """)
    assert outline(workload.steps) == [(50, ["scale"])]
    assert of_kind(workload, Launch)[0].changes == (Change("counter", "start + step"),)


def test_the_kernels_that_a_library_tries_out_in_its_first_call_are_left_out():
    source = """
        import cupy
        x = cupy.ndarray(1.0)
        for step in range(20):
            x = x.tuned()
    """
    assert outline(studied(source, start="").steps) == [(20, ["cupy_best"])]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEE", "torch_add"),
        ("_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_15sin_kernel_cudaE", "torch_sin"),
        ("void at::elementwise_kernel<128, at::gpu_kernel_impl<BinaryFunctor<MulFunctor<float>>>>()", "torch_mul"),
        ("_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_7MeanOpsIffffEEjfLi4ELi4EEEEEvT1_", "torch_mean"),
        ("cupy_true_divide__float64_float64_float64", "cupy_true_divide"),
        ("reduce_kernel", "reduce_kernel"),
    ],
)  # fmt: skip
def test_a_frameworks_kernels_go_by_their_operators(name, expected):
    assert operator_name(name) == expected


def test_a_loop_inside_a_library_is_found_and_what_it_does_with_its_readbacks_is_unknown():
    workload = studied("import cupy\nx = cupy.ndarray(1.0) + 1\nx = x.solve(40)", start="")
    assert outline(workload.steps) == [(40, ["cupy_multiply", "cupy_less", Readback])]
    assert of_kind(workload, Readback)[0].use is None
    assert parse_us(workload.measured) == pytest.approx(
        gpusim.predict(replace(workload, measured=None)).time_us, 0.15
    )


def test_a_call_that_launches_one_kernel_twice_does_not_start_an_iteration():
    source = """
        import cupy
        x, left = cupy.ndarray(1.0), 30
        while (left := left - 1):
            x = x.twice()
            x = x + 1
    """
    assert outline(studied(source, start="").steps) == [(29, ["cupy_multiply", "cupy_multiply", "cupy_add"])]


def test_only_the_arguments_that_a_readback_reaches_come_from_it():
    workload = studied("""
        level = 0
        while (size := float(u.copy_to_host()[0])) > 1e-3:
            level += 1
            relax[4, 64](u, v)
            scale[4, 64](size, level)
            u, v = v, u
    """)
    assert of_kind(workload, Launch)[1].changes == (Change("readback", "size"), Change("counter", "level"))


def test_unequal_runs_of_an_inner_loop_keep_their_total():
    workload = studied("""
        def steps():
            for step in range(300):
                relax[4, 64](u, v)
                yield step
        for step in steps():
            if step % 100 == 0:
                u.copy_to_host()
    """)
    assert launch_counts(workload.steps) == {("relax", None): 300}


def test_a_lone_launch_that_compiles_is_not_passed_off_as_measured():
    workload = studied("relax[4, 64](u, v)")
    assert workload.measured is None and workload.profiled and "warm-up" in workload.notes[-1]


def test_a_copy_to_pinned_memory_and_the_sync_after_it_are_one_test():
    workload = studied("""
        seen, stream = np.ones(8), cuda.stream()
        def is_done(array):
            array.copy_to_host(seen, stream=stream)
            stream.synchronize()
            return seen[0] < 2**-20
        for _ in range(100):
            relax[4, 64](u, u)
            if is_done(u):
                break
    """)
    assert outline(workload.steps) == [(21, ["relax", Readback])]
    assert (of_kind(workload, Readback)[0].use, of_kind(workload, Readback)[0].pinned) == (
        "convergence",
        True,
    )


def test_a_host_array_is_followed_through_the_functions_that_pass_it_on():
    workload = studied("""
        def step(first, second):
            scale[4, 64](first, second)
        table, counts = np.ones(8), np.ones(8)
        for _ in range(30):
            step(table, second=counts)
            counts += 1
    """)
    assert of_kind(workload, Launch)[0].changes == (Change("touched", "second"),)


def test_a_host_that_starts_slowly_is_timed_at_its_later_speed():
    workload = studied("""
        slowly = cuda.jit(lambda array, delay_us: work(delay_us))
        for step in range(100):
            slowly[4, 64](u, 10 * (step < 30))
    """)
    assert parse_us(workload.measured) == pytest.approx(100 * 20, abs=10)


def test_two_buffers_take_turns_even_if_each_call_allocates_its_own_pair():
    workload = studied("""
        for call in range(4):
            a, b = cuda.device_array(8), cuda.device_array(8)
            for _ in range(20 + call):
                relax[4, 64](a, b)
                a, b = b, a
    """)
    assert of_kind(workload, Launch)[0].changes[:2] == (Change("swap", "a", 2), Change("new", "a"))


def test_kernels_that_share_a_name_go_by_their_variables():
    workload = studied("""
        def make():
            def kernel(array):
                pass
            return cuda.jit(kernel)
        forces, moves = make(), make()
        for _ in range(10):
            forces[4, 64](u)
            moves[4, 64](u)
    """)
    assert list(workload.kernels) == ["forces", "moves"]


def test_a_frameworks_python_belongs_to_its_launches_and_the_scripts_own_does_not():
    source = """
        import cupy
        from cupti.toy_card import work
        x = cupy.ndarray(1.0)
        for step in range(1000):
            x = x.reshape() * 0.5 + 0
            work(30)
            if x < 2**-50:
                break
    """
    workload = studied(source, start="")
    names = [name.split("_")[1] for name in workload.kernels]
    assert (workload.launcher, names, workload.steps[0].count) == ("cupy", ["multiply", "add", "less"], 51)
    assert [parse_us(kernel.launch_cost) for kernel in workload.kernels.values()][:2] == [14, 10]
    assert [(parse_us(step.time), step.at) for step in of_kind(workload, Host)] == [(30, "app.py:6")]
    assert of_kind(workload, Readback)[0].use == "convergence"
    assert {launch.changes for launch in of_kind(workload, Launch)} == {None}


TWO_PHASES = """
    from contextlib import nullcontext as annotate
    def settle():
        for _ in range(10):
            scale[4, 64](u, 1)
    settle()
    with annotate("tail"):
        for _ in range(5):
            scale[4, 64](v, 1)
    for _ in range(200):
        relax[4, 64](u, v)
"""


@pytest.mark.parametrize(
    ("region", "expected"), [(None, (200, ["relax"])), ("settle", (10, ["scale"])), ("tail", (5, ["scale"]))]
)
def test_a_region_is_a_function_or_a_range(region, expected):
    workload = studied(TWO_PHASES, region=region)
    assert outline(workload.steps) == [expected]
    assert parse_us(workload.measured) == pytest.approx(20 * expected[0], abs=10)


def test_an_unknown_region_is_refused_with_the_functions_that_launch():
    with pytest.raises(GpusimError, match=r"called 'solve'.*are settle"):
        studied(TWO_PHASES, region="solve")


def test_a_script_with_no_loop_is_studied_from_after_its_warm_up():
    workload = studied("""
        relax[4, 64](u, v)
        scale[4, 64](v, 2)
        work(3000)
        relax[4, 64](u, v)
        scale[4, 64](v, 2)
    """)
    assert outline(workload.steps) == ["relax", "scale"]
    assert workload.measured is None and "too short" in workload.notes[-1]


def test_a_loop_in_another_thread_or_module_is_followed_and_the_script_gets_its_own_calibration():
    Path("calibration.py").write_text(
        "def run(kernel, *arrays):\n    for _ in range(50):\n        kernel[4, 64](*arrays)\n"
    )
    workload = studied("""
        import threading, calibration
        threading.Thread(target=calibration.run, args=(relax, u, v)).start()
    """)
    assert (workload.steps[0].count, workload.steps[0].at) == (50, "calibration.py:2")
    assert parse_us(workload.measured) == pytest.approx(1000, abs=10)


def test_a_script_may_leave_a_pool_open_and_close_its_output_and_one_step_of_a_map_is_not_the_whole(capfd):
    source = """
        import concurrent.futures, signal, sys
        signal.alarm(60)
        pool = concurrent.futures.ThreadPoolExecutor()
        def step(number):
            relax[4, 64](u, v)
            work(9000)
            scale[4, 64](v, number)
        def sampled(number):
            scale[4, 64](u, number)
            scale[4, 64](v, number)
            pool.submit(np.sum, u.copy_to_host())
        list(map(globals()[sys.argv[1]], range(20)))
        sys.stdout.close()
    """
    whole, one = (
        import_observation(study.observe(write(source), [name], once=once), find_profile("h100")).workload
        for name, once in (("step", False), ("sampled", True))
    )
    assert len(of_kind(whole, Launch)) == 40 and whole.measured is None
    assert "ran 20 times" in one.notes[0] and not capfd.readouterr().err


LOOP = "open('runs', 'a').write('x')\nfor _ in range(3000): relax[4, 64](u, v)\nprint('done')\n"


def test_the_saved_workload_gives_the_same_answer_with_no_gpu(capfd):
    result = command(LOOP, "--json", "-o", "app.toml", "--report", "app.html")
    answer = json.loads(result.stdout)
    assert answer == json.loads(json.dumps(gpusim.compare("app.toml").to_dict()))
    assert "graph" in answer["recommended"] and "graph" in Path("app.html").read_text()
    assert (
        result.stderr.startswith("app.py will be run up to three times") and Path("runs").read_text() == "xxx"
    )
    assert capfd.readouterr().err == "done\n"


def test_it_shows_one_screen_unless_asked_for_all():
    brief, full = (command(LOOP, "--once", *flag).stdout.splitlines() for flag in ([], ["--all"]))
    assert len(brief) <= 45 < len(full)
    assert brief[0].startswith("At app.py:") and full[0].startswith("At app.py:")


def test_once_runs_it_once_and_says_what_is_then_unknown(monkeypatch):
    monkeypatch.setenv("TOY_DROPPED_RECORDS", "7")
    warnings = json.loads(command(LOOP, "--json", "--once").stdout)["baseline"]["warnings"]
    assert Path("runs").read_text() == "x"
    assert any("lost 7 records" in one for one in warnings) and any("not measured" in one for one in warnings)


def test_a_script_that_cannot_run_twice_is_still_studied():
    workload = studied("open('lock', 'x')\nfor _ in range(10): relax[4, 64](u, v)")
    assert workload.measured is None and "FileExistsError" in workload.notes[0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", "failed with status 1, so it was not studied"),
        ("raise KeyboardInterrupt", "was interrupted"),
        ("import os; os._exit(9)", "ended its process at once"),
        ("from cupti import toy_card; toy_card.records.clear()", "gave the GPU no work"),
    ],
)
def test_a_script_that_fails_gets_one_message_and_no_earlier_file_is_lost(source, message):
    Path("app.toml").write_text("earlier")
    result = command(source, "-o", "app.toml")
    assert isinstance(result.exception, GpusimError) and message in str(result.exception)
    assert Path("app.toml").read_text() == "earlier"


def test_a_wait_that_outlasts_the_last_kernel_is_unseen_gpu_work_and_not_the_hosts():
    workload = studied(
        """
        from cupti.toy_card import work_unseen
        for step in range(20):
            scale[1, 32](u, 2.0)
            work_unseen(3000)
            u.copy_to_host()
        """
    )
    parts_us = gpusim.predict(workload, profile="h100").breakdown_us
    assert parts_us["kernels"] > 0.95 * sum(parts_us.values()) > 0.9 * 20 * 3000
    assert [step.kernel for step in of_kind(workload, Launch)] == ["scale", "unseen_gpu_work"]
    assert any("After scale" in note and "probably child kernels" in note for note in workload.notes)
    assert str(gpusim.compare(workload, profile="h100")).startswith("Describe the unseen work first")


def test_memory_that_is_collected_while_a_launch_is_noted_does_not_take_that_launch():
    observation = study.observe(write("for step in range(20):\n    work(5)\n    scale[4, 64](u, step)"))
    visits = observation.watch.visits
    place, launch = [(place, one) for place, one in enumerate(visits) if one.kind == "launch"][5]
    launch.entered_ns, at_ns = launch.start_ns - 3, launch.start_ns - 2
    visits.insert(
        place, Visit("free", launch.stack, launch.thread, -1, False, at_ns, at_ns, at_ns, at_ns + 1)
    )
    workload = import_observation(observation, find_profile("h100")).workload
    assert outline(workload.steps) == [(20, [Host, "scale"])]
    assert of_kind(workload, Launch)[0].changes == (Change("counter", "step"),)


@pytest.mark.parametrize(("jitter_us", "is_unsteady"), [(0, False), (20, True)])
def test_a_host_whose_speed_varies_is_reported_and_widens_the_intervals(jitter_us, is_unsteady):
    observation = study.observe(write("for step in range(400):\n    relax[4, 64](u, v)"))
    timing = observation.timing
    launch = next(number for number, mark in enumerate(timing.marks, 1) if mark.role == "gpu")
    ends = [place for place, stamp in enumerate(timing.stamps) if stamp == ~launch]
    for place in ends[200:300]:
        timing.gaps_ns[place] += 1000 * jitter_us
    timing.laps[0].time_ns += 100 * 1000 * jitter_us
    workload = import_observation(observation, find_profile("h100")).workload
    assert any("host's speed varied" in note for note in workload.notes) == is_unsteady
    slowest_us = [
        gpusim.predict(one, "launcher:to=cupy").interval_us[1]
        for one in (workload, replace(workload, host_jitter=0))
    ]
    assert (slowest_us[0] > 1.1 * slowest_us[1]) == is_unsteady


def test_an_upload_with_no_name_of_its_own_goes_by_the_array_that_it_sends():
    workload = studied(
        "weights = np.ones(8)\nfor _ in range(20):\n    relax[4, 64](cuda.to_device(weights), v)"
    )
    assert [copy.buffer for copy in of_kind(workload, Copy)] == ["weights"]
