"""Fits a small network that predicts concrete's strength from its mix and age."""

import torch
from torch import nn

FEATURES = 8
TRAIN, HELD_OUT = 4096, 1024
BATCH = 256
EPOCHS = 12


def make_mixes():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(TRAIN + HELD_OUT, FEATURES, generator=generator)
    cement, water, slag, age = x[:, 0], x[:, 1], x[:, 2], x[:, 7]
    y = torch.tanh(cement - 0.8 * water) + 0.5 * torch.sigmoid(2 * age) * (1 + 0.4 * slag)
    y += 0.05 * torch.randn(len(y), generator=generator)
    return x, y[:, None]


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(FEATURES, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, 1)
    )


def main():
    device = torch.device("cuda")
    x, y = make_mixes()
    x_test, y_test = x[TRAIN:].to(device), y[TRAIN:].to(device)
    model = make_model().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    loss_fn = nn.MSELoss()

    for epoch in range(EPOCHS):
        order = torch.randperm(TRAIN)
        running = 0.0
        for start in range(0, TRAIN, BATCH):
            rows = order[start : start + BATCH]
            inputs, targets = x[rows].to(device), y[rows].to(device)
            optimizer.zero_grad()
            loss = loss_fn(model(inputs), targets)
            loss.backward()
            optimizer.step()
            running += loss.item()
        with torch.no_grad():
            held_out = loss_fn(model(x_test), y_test).item()
        print(f"epoch {epoch + 1}: train {running * BATCH / TRAIN:.4f}, held out {held_out:.4f}")


if __name__ == "__main__":
    main()
