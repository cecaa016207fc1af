"""Fit Hill curves to every compound of a screening campaign at once, by gradient descent."""

import numpy as np
import torch

N_COMPOUNDS = 2000
N_DOSES = 12
EPOCHS = 150

device = torch.device("cuda")
rng = np.random.default_rng(0)

log_dose = np.linspace(-3, 2, N_DOSES)
true_ec50 = rng.uniform(-2, 1, (N_COMPOUNDS, 1))
true_slope = rng.uniform(0.7, 2.0, (N_COMPOUNDS, 1))
true_top = rng.uniform(0.6, 1.0, (N_COMPOUNDS, 1))
response = true_top / (1 + 10 ** (true_slope * (true_ec50 - log_dose)))
response += rng.normal(0, 0.04, response.shape)

x = torch.tensor(log_dose, dtype=torch.float32, device=device)
y = torch.tensor(response, dtype=torch.float32, device=device)


class Hill(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.ec50 = torch.nn.Parameter(torch.zeros(n, 1))
        self.log_slope = torch.nn.Parameter(torch.zeros(n, 1))
        self.top = torch.nn.Parameter(torch.ones(n, 1))

    def forward(self, x):
        return self.top * torch.sigmoid(2.302585 * self.log_slope.exp() * (x - self.ec50))


model = Hill(N_COMPOUNDS).to(device)
velocity = [torch.zeros_like(p) for p in model.parameters()]

history = []
for epoch in range(EPOCHS):
    model.zero_grad()
    loss = ((model(x) - y) ** 2).sum() + 0.01 * (model.log_slope**2).sum()
    loss.backward()
    with torch.no_grad():
        for p, v in zip(model.parameters(), velocity):
            v.mul_(0.9).add_(p.grad)
            p -= 0.03 * v
    history.append(loss.item() / N_COMPOUNDS)
    if epoch % 25 == 0:
        print(f"epoch {epoch:3d}  loss per compound {history[-1]:.5f}")

ec50 = model.ec50.detach().cpu().numpy()
print("median error in log EC50:", np.median(np.abs(ec50 - true_ec50)))
print("hits below 30 nM:", int((ec50 < np.log10(0.03)).sum()))
