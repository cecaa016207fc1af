"""Locate a swarm of earthquakes, and each station's delay, from P arrival times."""

import numpy as np
import torch

EVENTS, STATIONS = 2000, 24
SPEED_KM_S = 5.8
ITERATIONS = 250

device = torch.device("cuda")
rng = np.random.default_rng(11)
network = np.column_stack([rng.uniform(-30, 30, (STATIONS, 2)), np.zeros(STATIONS)])
truth = rng.normal([2.0, -3.0, 9.0], [5.0, 2.0, 1.5], (EVENTS, 3))
arrivals = np.linalg.norm(truth[:, None] - network, axis=2) / SPEED_KM_S
arrivals += rng.normal(0, 0.3, (EVENTS, 1)) + rng.normal(0, 0.05, STATIONS)
arrivals += rng.normal(0, 0.02, arrivals.shape)
picked = rng.random(arrivals.shape) < 0.85

stations = torch.tensor(network, dtype=torch.float32, device=device)
picks = torch.tensor(arrivals, dtype=torch.float32, device=device)
weights = torch.tensor(picked / picked.sum(), dtype=torch.float32, device=device)

position = torch.tensor([[0.0, 0.0, 8.0]] * EVENTS, device=device, requires_grad=True)
origin = torch.zeros(EVENTS, 1, device=device, requires_grad=True)
delay = torch.zeros(STATIONS, device=device, requires_grad=True)
optimizer = torch.optim.Adam([{"params": [position], "lr": 0.2}, {"params": [origin, delay], "lr": 0.01}])


def misfit():
    distance = (position[:, None, :] - stations).square().sum(dim=2).sqrt()
    residual = origin + delay + distance / SPEED_KM_S - picks
    return (weights * residual.square()).sum() + 0.1 * delay.square().mean()


losses = []
for iteration in range(ITERATIONS):
    optimizer.zero_grad()
    loss = misfit()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    if iteration % 50 == 0:
        print(f"iteration {iteration}: rms {np.sqrt(losses[-1]):.4f} s")

located = position.detach().cpu().numpy()
error_km = np.linalg.norm(located - truth, axis=1)
print(f"final rms {np.sqrt(losses[-1]):.4f} s, median mislocation {np.median(error_km):.2f} km")
