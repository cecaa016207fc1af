"""What the host does with results and host arrays, in the many ways that people write it.

Each case is a function of one script, which runs once on the toy card and is then imported for that function alone.
"""

from textwrap import dedent, indent

import pytest
from msgspec.structs import replace

from calibration.recording import study
from gpusim import Copy, Launch, Readback, Repeat
from gpusim.importers.scripts.conversion import import_observation
from gpusim.profiles import find_profile
from tests.recording.toy_studies import START, of_kind
from tests.recording.without_card import use_toy_card

# Each call of `error` halves what it returns, from 1.
SHARED = """
import contextlib, itertools, sys, types
import helpers
from cupti.toy_card import clock as time
TOL, log, settings = 1e-3, [], {}

def error():
    relax[4, 64](u, u)
    return u.copy_to_host()[0]

def errors():
    while True:
        yield error()

def note(value):
    log.append(value)

def advance():
    scale[4, 64](v, settings["dt"])

class Solver:
    def __init__(self):
        self.history, self.is_done = [], False
    def step(self):
        self.history.append(error())
    def check(self, value):
        if value >= TOL:
            return
        self.is_done = True
    @property
    def has_converged(self):
        return self.history[-1] < TOL
    @property
    def error(self):
        return 0
    @error.setter
    def error(self, value):
        self.step_size = 2 * value
    def adapt(self, value):
        self.factor = value
    def until_converged(self):
        for _ in range(20):
            self.step()
            if self.has_converged:
                break
    def until_done(self):
        while not self.is_done:
            self.check(error())
"""
HELPERS = """
def check(value):
    if value < 1e-3:
        raise StopIteration
def show(value):
    if value < 0:
        return
    print([part for part in str(value) if part != "0"])
"""
USES = {
    "property": ("convergence", "Solver().until_converged()"),
    "flag_after_a_return": (None, "Solver().until_done()"),
    "setter": (
        "steers",
        """
        solver = Solver()
        for _ in range(20):
            solver.error = error()
            scale[4, 64](v, solver.step_size)
        """,
    ),
    "method_by_its_name": (
        "steers",
        """
        solver, event = Solver(), "adapt"
        for _ in range(20):
            getattr(solver, event)(error())
            scale[4, 64](v, solver.factor)
        """,
    ),
    "time_left": (
        None,
        """
        now = 0
        while 0.999 - now > 1e-12:
            now += error()
        """,
    ),
    "counted_down": (
        None,
        """
        left = 0.999
        while left > 1e-12:
            left -= error()
        """,
    ),
    "height": (
        "test",
        """
        fall = cuda.jit(lambda height: height.__isub__(0.03))
        while u[0] > 1e-6:
            fall[4, 64](u)
        """,
    ),
    "patience": (
        None,
        """
        best, worse = 9, 0
        while worse < 3:
            loss = error()
            if loss < best - 1e-2:
                best = loss
            else:
                worse += 1
        """,
    ),
    "end_time": (
        None,
        """
        now = 0
        while abs(now - (1 - 2**-10)) > 1e-9:
            now += error()
        """,
    ),
    "not_a_number": ("test", "for _ in range(30):\n    if np.isnan(error()): break"),
    "count_steers": (
        "test",
        """
        for count in range(20):
            if error() < TOL: break
        for _ in range(count):
            scale[4, 64](v, 1)
        """,
    ),
    "counters_name_used_again": (
        "convergence",
        """
        for count in range(20):
            if error() < TOL: break
        print(count)
        for count in range(20):
            scale[4, 64](v, count)
        """,
    ),
    "substeps": (
        "steers",
        """
        for _ in range(20):
            for _ in range(3 if error() > TOL else 5):
                scale[4, 64](v, 1)
        """,
    ),
    "closure": (
        "convergence",
        """
        stalled = lambda: log[-1] < TOL
        for _ in range(20):
            note(error())
            if stalled(): break
        """,
    ),
    "nonlocal_flag": (
        "convergence",
        """
        done = False
        def finish():
            nonlocal done
            done = True
        while not done:
            if error() < TOL: finish()
        """,
    ),
    "raised_in_another_module": (
        "test",
        """
        with contextlib.suppress(StopIteration):
            while True: helpers.check(error())
        """,
    ),
    "retried": (
        "steers",
        """
        for _ in range(20):
            try: helpers.check(error())
            except StopIteration: continue
            scale[4, 64](v, 1)
        """,
    ),
    "matched": (
        "convergence",
        """
        while True:
            match error():
                case size if size < TOL: break
        """,
    ),
    "generator": ("test", "next(step for step in range(20) if error() < TOL)"),
    "takewhile": ("test", "for _ in itertools.takewhile(lambda size: size > TOL, errors()): pass"),
    "short_circuit": ("steers", "for _ in range(20): error() > 0 and scale[4, 64](v, 1)"),
    "branch_not_taken": ("steers", "for _ in range(20):\n    if error() > 9: scale[4, 64](v, 1)"),
    "inner_count": (
        "steers",
        """
        for _ in range(20):
            left = 3 + error()
            while (left := left - 1) > 0: scale[4, 64](v, 1)
        """,
    ),
    "refilled_view": (
        "steers",
        """
        boundary = np.ones(8)
        edge = boundary[:2]
        for _ in range(20):
            np.multiply(error(), 2, out=edge)
            v.copy_to_device(boundary)
        """,
    ),
    "no_loop": ("steers", "scale[4, 64](v, 1)\nscale[4, 64](v, error())"),
    "level": (None, "while error() > 0.1: pass"),
    "sign": (
        "test",
        """
        fall = cuda.jit(lambda height, time: height.fill(9.5 - time**2 / 10))
        for time in range(20):
            fall[4, 64](u, time)
            if u[0] < 0: break
        """,
    ),
    "no_tolerance": ("convergence", "for _ in range(5):\n    if abs(error()) < 0: break"),
    "stored": (
        "output",
        """
        for chunk, result in zip(np.ones((20, 8)), np.ones((20, 8))):
            v.copy_to_device(chunk)
            scale[4, 64](v, 1)
            v.copy_to_host(result)
        """,
    ),
    "printed": ("output", "for step in range(20):\n    helpers.show(error())\n    note(step)"),
    "collected": (
        "output",
        "for step, size in enumerate(itertools.islice(errors(), 20)):\n    note(size)\n    scale[4, 64](v, step)",
    ),
}
CHANGES = {
    "through_a_global": ("readback", "for _ in range(20):\n    settings['dt'] = error()\n    advance()"),
    "through_an_attribute": (
        "readback",
        """
        state = types.SimpleNamespace()
        def move(given): scale[4, 64](v, given.dt)
        for _ in range(20):
            state.dt = error()
            move(state)
        """,
    ),
    "from_a_host_array": (
        "readback",
        "for _ in range(20):\n    relax[4, 64](table, table)\n    scale[4, 64](v, table[0])",
    ),
    "view": ("touched", "edge = table[:2]\nfor _ in range(20):\n    edge += 1\n    scale[4, 64](table, 1)"),
    "helper": (
        "touched",
        "def heat(): table[0] += 1\nfor _ in range(20):\n    heat()\n    scale[4, 64](table, 1)",
    ),
    "outer_loop": (
        "touched",
        "for _ in range(3):\n    for _ in range(20): scale[4, 64](table, 1)\n    table += 1",
    ),
    "straight": ("touched", "scale[4, 64](v, 1)\nscale[4, 64](table, 1)\ntable += 1\nscale[4, 64](table, 1)"),
    "frames": (
        "computed",
        """
        for _ in range(20):
            frame = cuda.device_array(8)
            relax[4, 64](u, frame)
            log.append(frame)
        """,
    ),
    "left_alone": (None, "for _ in range(20): scale[len(table), 64](table, table.size)"),
}
LOOPS = {
    "skipped": "for step in range(99):\n    error()\n    if step not in (20, 50, 71): scale[4, 64](v, 1)",
    "at_random": "for step in range(30):\n    error()\n    if step in (2, 3, 9, 20): scale[4, 64](v, 1)",
    "by_the_clock": """
        end = time() + 10**6
        while time() < end:
            scale[4, 64](v, 1)
            cuda.synchronize()
    """,
    "timer": "for _ in range(20):\n    scale[4, 64](v, 1)\n    cuda.synchronize()\n    note(time())",
}
UPLOADS = {
    "refilled": (False, "for step in range(20):\n    table[0] = step\n    v[:1] = table[:1]\n    error()"),
    "moving": (False, "for step in range(8):\n    v[step : step + 1].copy_to_device(table[:1])\n    error()"),
    "reset": (True, "for step in range(20):\n    v[:1] = table[:1]\n    error()"),
}


@pytest.fixture(scope="module")
def workload_of(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("cases"), START + SHARED
    bodies = {name: body for name, (_, body) in (USES | CHANGES | UPLOADS).items()} | LOOPS
    for name, body in bodies.items():
        body = indent(dedent(body).strip(), "    ")
        source += f"def case_{name}(table):\n{body}\nu.values[:] = 1\ncase_{name}(np.ones(8))\n"
    (folder / "app.py").write_text(source)
    (folder / "helpers.py").write_text(HELPERS)
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_toy_card(monkeypatch)
        observation, card = study.observe(folder / "app.py", once=True), find_profile("h100")
    return lambda name: import_observation(replace(observation, region=f"case_{name}"), card).workload


@pytest.mark.parametrize("name", USES)
def test_a_result_is_followed_to_its_use(workload_of, name):
    assert {step.use for step in of_kind(workload_of(name), Readback)} == {USES[name][0]}


@pytest.mark.parametrize("name", CHANGES)
def test_an_argument_is_followed_to_what_changes_it(workload_of, name):
    ways = [change.how for change in of_kind(workload_of(name), Launch)[-1].changes]
    assert ways == [how for how in CHANGES[name][:1] if how]


@pytest.mark.parametrize("name", UPLOADS)
def test_an_upload_is_constant_only_if_its_data_and_its_place_are(workload_of, name):
    assert {step.constant for step in of_kind(workload_of(name), Copy)} == {UPLOADS[name][0]}


def test_a_launch_that_comes_irregularly_is_not_passed_off_as_regular(workload_of):
    skipped = workload_of("skipped")
    assert [one.changes for one in of_kind(skipped, Launch)] == [(), None] and "skip" in skipped.notes[-1]
    assert of_kind(workload_of("at_random"), Repeat)[1].varies


def test_a_sync_before_a_clock_is_the_loops_test_or_gets_a_note(workload_of):
    workload = workload_of("by_the_clock")
    assert (of_kind(workload, Launch)[0].changes, of_kind(workload, Readback)[0].use) == (None, "test")
    assert "only while the sync" in workload_of("timer").notes[-1]
