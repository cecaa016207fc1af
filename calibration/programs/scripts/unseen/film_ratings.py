"""Fit a low-rank model to sparse film ratings by full-batch gradient descent and report held-out RMSE."""

import numpy as np
from numba import cuda, float32

N_USERS = 20_000
N_FILMS = 3_000
RANK = 8
EPOCHS = 120
RATE = 0.5
REG = 0.01


@cuda.jit
def descend(indptr, partner, rating, mine, theirs):
    row = cuda.grid(1)
    if row >= mine.shape[0]:
        return
    grad = cuda.local.array(RANK, float32)
    for k in range(RANK):
        grad[k] = 0.0
    for p in range(indptr[row], indptr[row + 1]):
        other = partner[p]
        err = rating[p]
        for k in range(RANK):
            err -= mine[row, k] * theirs[other, k]
        for k in range(RANK):
            grad[k] += err * theirs[other, k]
    count = max(indptr[row + 1] - indptr[row], 1)
    for k in range(RANK):
        mine[row, k] += RATE * (grad[k] / count - REG * mine[row, k])


def group_by(rows, cols, values, n):
    order = np.argsort(rows, kind="stable")
    indptr = np.concatenate(([0], np.cumsum(np.bincount(rows, minlength=n))))
    return cuda.to_device(indptr), cuda.to_device(cols[order]), cuda.to_device(values[order])


def main():
    rng = np.random.default_rng(5)
    seen = np.clip(rng.lognormal(3.6, 0.6, N_USERS), 12, 400).astype(int)
    user = np.repeat(np.arange(N_USERS, dtype=np.int32), seen)
    popularity = 1.0 / (np.arange(N_FILMS) + 150)
    film = rng.choice(N_FILMS, user.size, p=popularity / popularity.sum()).astype(np.int32)
    taste = rng.normal(0, 0.6, (N_USERS, RANK))
    traits = rng.normal(0, 0.6, (N_FILMS, RANK))
    score = ((taste[user] * traits[film]).sum(axis=1) + rng.normal(0, 0.3, user.size)).astype(np.float32)
    held = rng.random(user.size) < 0.02
    val_user, val_film, val_score = user[held], film[held], score[held]

    u_ptr, u_film, u_score = group_by(user[~held], film[~held], score[~held], N_USERS)
    f_ptr, f_user, f_score = group_by(film[~held], user[~held], score[~held], N_FILMS)
    d_u = cuda.to_device(rng.normal(0, 0.1, (N_USERS, RANK)).astype(np.float32))
    d_f = cuda.to_device(rng.normal(0, 0.1, (N_FILMS, RANK)).astype(np.float32))

    history = []
    for epoch in range(EPOCHS):
        descend[(N_USERS + 127) // 128, 128](u_ptr, u_film, u_score, d_u, d_f)
        descend[(N_FILMS + 127) // 128, 128](f_ptr, f_user, f_score, d_f, d_u)
        if epoch % 20 == 19:
            guess = (d_u.copy_to_host()[val_user] * d_f.copy_to_host()[val_film]).sum(axis=1)
            history.append(np.sqrt(np.mean((guess - val_score) ** 2)))

    print(f"{user.size} ratings, baseline RMSE {val_score.std():.4f}")
    print("held-out RMSE:", " ".join(f"{r:.4f}" for r in history))


if __name__ == "__main__":
    main()
