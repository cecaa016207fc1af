"""One kernel over the users and then over the films, and two readbacks for NumPy after every 20 epochs.

Rows differ in length, and each makes eight sums. `spread` and `work-list` change both launches. The readbacks are the
only waits, and stay, so `fewer-syncs` changes nothing.
"""

import numpy as np
from numba import cuda, float32, int64

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.accepted import GRAPH, LAUNCHER, SPREAD, WORK_LIST, accept
from calibration.programs.forms.between_readbacks import Fetch, fetcher, steps_then_fetch
from calibration.programs.forms.numba_loops import Call, clear
from calibration.programs.forms.plans import DEPENDENT, QUIET, Forms, Plan
from calibration.programs.program import THREADS, Run, blocks_for
from calibration.programs.row_forms import FIXED_GRID, PIECE, warp_sum
from calibration.programs.scripts.unseen import film_ratings as script
from calibration.programs.threads import MOST_WARPS, WARP
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array

USERS, FILMS, RANK, EPOCHS = script.N_USERS, script.N_FILMS, script.RANK, script.EPOCHS
RATE, REG, CHECK_EVERY, BLOCK = script.RATE, script.REG, 20, 128
USER_BLOCKS, FILM_BLOCKS = -(-USERS // BLOCK), -(-FILMS // BLOCK)
descend = as_device_function(script.descend)
# The arguments of one launch of `descend`.
Side = tuple[Array, ...]

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int USERS = {USERS}, FILMS = {FILMS}, RANK = {RANK}, EPOCHS = {CHECK_EVERY};
constexpr double RATE = {RATE}, REG = {REG};
"""
IN_CUDA_C += """
__device__ void descend(int rows, const long long* starts, const int* partner, const float* rating, float* mine,
                        const float* theirs) {
    for (int row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
        float grad[RANK] = {};
        for (long long p = starts[row]; p < starts[row + 1]; p++) {
            const float* other = theirs + partner[p] * RANK;
            float err = rating[p];
            for (int k = 0; k < RANK; k++) err -= mine[row * RANK + k] * other[k];
            for (int k = 0; k < RANK; k++) grad[k] += err * other[k];
        }
        const double count = max(starts[row + 1] - starts[row], 1LL);
        for (int k = 0; k < RANK; k++) mine[row * RANK + k] += RATE * (grad[k] / count - REG * mine[row * RANK + k]);
    }
}

extern "C" __global__ void fit(const long long* user_starts, const int* film, const float* by_user,
                               const long long* film_starts, const int* user, const float* by_film, float* users,
                               float* films) {
    auto grid = cooperative_groups::this_grid();
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        descend(USERS, user_starts, film, by_user, users, films);
        grid.sync();
        descend(FILMS, film_starts, user, by_film, films, users);
        grid.sync();
    }
}
"""


@cuda.jit
def fit(by_user: Side, by_film: Side) -> None:
    grid = cuda.cg.this_grid()
    for _ in range(CHECK_EVERY):
        descend(*by_user)
        grid.sync()
        descend(*by_film)
        grid.sync()


@cuda.jit(device=True, forceinline=True)
def warp_gradient(side: Side, row: int, first: int, end: int, stride: int, grad: Array) -> None:
    """Each thread takes every few ratings. The warp's first thread gets the sums in `grad`."""
    _, partner, rating, mine, theirs = side
    for k in range(RANK):
        grad[k] = 0.0
    for p in range(first, end, stride):
        other, err = partner[p], rating[p]
        for k in range(RANK):
            err -= mine[row, k] * theirs[other, k]
        for k in range(RANK):
            grad[k] += err * theirs[other, k]
    for k in range(RANK):
        grad[k] = warp_sum(grad[k])


@cuda.jit(device=True, forceinline=True)
def move(starts: Array, mine: Array, row: int, grad: Array) -> None:
    count = max(starts[row + 1] - starts[row], 1)
    for k in range(RANK):
        mine[row, k] += RATE * (grad[k] / count - REG * mine[row, k])


@cuda.jit
def descend_by_warps(starts: Array, partner: Array, rating: Array, mine: Array, theirs: Array) -> None:
    grad = cuda.local.array(RANK, float32)
    row, lane = cuda.grid(1) // WARP, cuda.threadIdx.x % WARP
    if row < mine.shape[0]:
        side = starts, partner, rating, mine, theirs
        warp_gradient(side, row, starts[row] + lane, starts[row + 1], WARP, grad)
        if lane == 0:
            move(starts, mine, row, grad)


@cuda.jit
def descend_by_blocks(starts: Array, partner: Array, rating: Array, mine: Array, theirs: Array) -> None:
    grad, of_warps = cuda.local.array(RANK, float32), cuda.shared.array((MOST_WARPS, RANK), float32)
    row, lane, side = int64(cuda.blockIdx.x), cuda.threadIdx.x, (starts, partner, rating, mine, theirs)
    warp_gradient(side, row, starts[row] + lane, starts[row + 1], THREADS, grad)
    if lane % WARP == 0:
        for k in range(RANK):
            of_warps[lane // WARP, k] = grad[k]
    cuda.syncthreads()
    if lane == 0:
        for warp in range(1, MOST_WARPS):
            for k in range(RANK):
                grad[k] += of_warps[warp, k]
        move(starts, mine, row, grad)


@cuda.jit
def descend_or_list(side: Side, grads: Array, listed: Array, count: Array, most: int) -> None:
    starts, row = side[0], cuda.grid(1)
    if row < len(grads) and starts[row + 1] - starts[row] > most:
        pieces = (starts[row + 1] - starts[row] + PIECE - 1) // PIECE
        place = cuda.atomic.add(count, 0, pieces)
        for number in range(pieces):
            listed[place + number, 0], listed[place + number, 1] = row, number
        for k in range(RANK):
            grads[row, k] = 0.0
    else:
        descend(*side)


@cuda.jit
def listed_pieces(side: Side, grads: Array, listed: Array, count: Array) -> None:
    starts, grad = side[0], cuda.local.array(RANK, float32)
    for place in range(cuda.blockIdx.x, count[0], cuda.gridDim.x):
        row = int64(listed[place, 0])
        start = starts[row] + listed[place, 1] * PIECE
        first, end = start + cuda.threadIdx.x, min(start + PIECE, starts[row + 1])
        warp_gradient(side, row, first, end, THREADS, grad)
        if cuda.threadIdx.x % WARP == 0 and first < end:
            for k in range(RANK):
                cuda.atomic.add(grads, (row, k), grad[k])


@cuda.jit
def move_long_rows(starts: Array, mine: Array, grads: Array, most: int) -> None:
    row = cuda.grid(1)
    if row < len(grads) and starts[row + 1] - starts[row] > most:
        move(starts, mine, row, grads[row])


def launches(plan: Plan, side: Side) -> list[Call]:
    """What takes the place of one launch of `descend`."""
    starts, partner, _, mine, _ = side
    rows = mine.shape[0]
    shape = -(-rows // BLOCK), BLOCK
    if "spread" in plan and plan.options["spread"]["over"] == "warp":
        return [Call(descend_by_warps, blocks_for(WARP * rows), THREADS, side)]
    if "spread" in plan:
        return [Call(descend_by_blocks, rows, THREADS, side)]
    if "work-list" not in plan:
        return [Call(script.descend, *shape, side)]
    most = plan.options["work-list"].get("threshold", 256)
    grads, count = cuda.device_array((rows, RANK), np.float32), cuda.device_array(1, np.int64)
    shared = side, grads, cuda.device_array((rows + partner.size // PIECE, 2), np.int32), count
    return [
        Call(clear, 1, 1, (count,)),
        Call(descend_or_list, *shape, (*shared, most)),
        Call(listed_pieces, FIXED_GRID, THREADS, shared),
        Call(move_long_rows, *shape, (starts, mine, grads, most)),
    ]


class Ratings(Forms):
    names = (
        "graph",
        "persistent",
        "launcher:to=cuda",
        "spread:over=warp",
        "spread:over=block",
        *(
            f"spread:over=warp + {more}"
            for more in (
                "graph",
                f"{DEPENDENT} + graph",
                "graph-while",
                "launcher:to=cupy",
                "launcher:to=cuda",
            )
        ),
        "spread:over=block + graph",
        "work-list:threshold=64",
        "work-list:threshold=64 + graph",
    )

    def __init__(self) -> None:
        """The data are made as in the script's `main`."""
        super().__init__()
        rng = np.random.default_rng(5)
        seen = np.clip(rng.lognormal(3.6, 0.6, USERS), 12, 400).astype(int)
        user = np.repeat(np.arange(USERS, dtype=np.int32), seen)
        popularity = 1.0 / (np.arange(FILMS) + 150)
        film = rng.choice(FILMS, user.size, p=popularity / popularity.sum()).astype(np.int32)
        taste, traits = rng.normal(0, 0.6, (USERS, RANK)), rng.normal(0, 0.6, (FILMS, RANK))
        score = ((taste[user] * traits[film]).sum(axis=1) + rng.normal(0, 0.3, user.size)).astype(np.float32)
        held = rng.random(user.size) < 0.02
        self.held_out = user[held], film[held], score[held]
        user, film, score = user[~held], film[~held], score[~held]
        self.users = self.state(rng.normal(0, 0.1, (USERS, RANK)).astype(np.float32))
        self.films = self.state(rng.normal(0, 0.1, (FILMS, RANK)).astype(np.float32))
        self.by_user = *script.group_by(user, film, score, USERS), self.users, self.films
        self.by_film = *script.group_by(film, user, score, FILMS), self.films, self.users
        self.history: list[float] = []

    @staticmethod
    def tolerance(plan: Plan) -> float:
        # Sums of single precision in another order, or contracted by another compiler, fed back 240 times.
        return 2e-5

    def reset(self) -> None:
        super().reset()
        self.history = []

    def _score(self, users: Fetch, films: Fetch) -> None:
        user, film, score = self.held_out
        guess = (users()[user] * films()[film]).sum(axis=1)
        self.history.append(np.sqrt(np.mean((guess - score) ** 2)))

    def _plain(self) -> None:
        for epoch in range(EPOCHS):
            script.descend[USER_BLOCKS, BLOCK](*self.by_user)
            script.descend[FILM_BLOCKS, BLOCK](*self.by_film)
            if epoch % CHECK_EVERY == CHECK_EVERY - 1:
                self._score(self.users.copy_to_host, self.films.copy_to_host)

    def _users_after_epochs(self, plan: Plan) -> Fetch:
        by_user, by_film, users = self.by_user, self.by_film, self.users
        if "persistent" not in plan:
            epoch = [*launches(plan, by_user), *launches(plan, by_film)]
            return steps_then_fetch(plan, self.stream, epoch, CHECK_EVERY, users)
        blocks = max(USER_BLOCKS, FILM_BLOCKS)
        launch: Run = Call(fit, blocks, BLOCK, (by_user, by_film)).launch
        if plan.launcher:
            arrays = *by_user[:3], *by_film[:3], users, self.films
            launch = cooperative(IN_CUDA_C, "fit", (blocks,), (BLOCK,), arrays)
        fetch = fetcher(plan, self.stream, users)
        return lambda: (launch(), fetch())[1]

    def form(self, plan: Plan) -> Run:
        before = f"?{SPREAD}|{WORK_LIST}", f"?{QUIET}"
        accept(
            plan,
            [*before, f"?{DEPENDENT}", GRAPH],
            [*before, f"?graph-while|{LAUNCHER}"],
            ["?launcher:to=cuda", "persistent"],
        )
        if plan.is_plain:
            return self._plain
        users, films = self._users_after_epochs(plan), fetcher(plan, self.stream, self.films)

        def run() -> None:
            for _ in range(EPOCHS // CHECK_EVERY):
                self._score(users, films)

        return run

    def result(self) -> list[Array]:
        return [np.array(self.history), self.users.copy_to_host(), self.films.copy_to_host()]


PROGRAM = Ratings.program()
