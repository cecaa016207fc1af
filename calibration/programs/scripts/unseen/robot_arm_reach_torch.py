"""Inverse kinematics of a planar six-joint arm for a batch of pick points, by gradient descent."""

import torch

N_TARGETS = 4096
LINKS = [0.40, 0.35, 0.30, 0.20, 0.15, 0.10]  # m
JOINT_LIMIT = 2.4  # rad
REST_ANGLE = 0.3
STEPS = 250


def tip_position(angles, links):
    heading = torch.cumsum(angles, dim=1)
    x = (links * torch.cos(heading)).sum(dim=1)
    y = (links * torch.sin(heading)).sum(dim=1)
    return torch.stack([x, y], dim=1)


def make_targets():
    reach = 0.6 + 0.75 * torch.rand(N_TARGETS)
    bearing = 1.8 * torch.rand(N_TARGETS)
    return torch.stack([reach * torch.cos(bearing), reach * torch.sin(bearing)], dim=1)


def main():
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    links = torch.tensor(LINKS, device=device)
    targets = make_targets().to(device)

    angles = torch.full((N_TARGETS, len(LINKS)), REST_ANGLE, device=device, requires_grad=True)
    optimizer = torch.optim.SGD([angles], lr=0.08, momentum=0.85)

    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        miss = tip_position(angles, links) - targets
        posture = (angles - REST_ANGLE).pow(2).sum()
        loss = miss.pow(2).sum() + 1e-4 * posture
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            angles.clamp_(-JOINT_LIMIT, JOINT_LIMIT)
        losses.append(loss.item() / N_TARGETS)
        if step % 50 == 0:
            print(f"step {step:3d}  loss {losses[-1]:.6f}")

    with torch.no_grad():
        error_mm = 1000 * (tip_position(angles, links) - targets).norm(dim=1)
    print(f"final loss {losses[-1]:.6f}")
    print(f"mean miss {error_mm.mean().item():.3f} mm, worst {error_mm.max().item():.3f} mm")


if __name__ == "__main__":
    main()
