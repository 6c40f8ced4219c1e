"""Train neuraloperator's FNO for a time on the split of a latentpde run, and score it as `latentpde eval` does.

python benches/peer/neuraloperator_fno.py runs/kolmogorov kolmogorov.npy --minutes 4
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np
import torch
from neuralop import LpLoss
from neuralop.models import FNO
from torch import Tensor


def split_of(run: Path) -> dict[str, list[int]]:
    with (run / "autoencoder" / "weights.safetensors").open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    split = json.loads(header["__metadata__"]["latentpde"])["record"]["data"]["split"]
    return {part: [clip["trajectory"] for clip in clips] for part, clips in split.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path, help="[trajectory, time, channel, x, y]")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--modes", type=int, default=16)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--rate", type=float, default=5e-3)
    parser.add_argument("--whole-frames", action="store_true", help="predict the next frame, not its increment")
    options = parser.parse_args()
    torch.manual_seed(0)
    data = torch.from_numpy(np.load(options.data))
    parts = {part: data[trajectories] for part, trajectories in split_of(options.run).items()}
    deviation, mean = torch.std_mean(parts["train"], (0, 1, 3, 4), keepdim=True)
    train, channels = (parts["train"] - mean) / deviation, data.shape[2]
    model = FNO((options.modes,) * 2, channels, channels, options.width)
    optimiser, loss = torch.optim.AdamW(model.parameters(), options.rate, weight_decay=1e-4), LpLoss(d=2)

    def step(frames: Tensor) -> Tensor:
        return model(frames) if options.whole_frames else frames + model(frames)

    steps, started = 0, time.perf_counter()
    while (spent := (time.perf_counter() - started) / (60 * options.minutes)) < 1:
        steps += 1
        optimiser.param_groups[0]["lr"] = options.rate * min(1, steps / 30) * (1 + math.cos(math.pi * spent)) / 2
        n, t = torch.randint(len(train), (options.batch,)), torch.randint(train.shape[1] - 1, (options.batch,))
        optimiser.zero_grad()
        loss(step(train[n, t]), train[n, t + 1]).backward()
        optimiser.step()

    @torch.no_grad()
    def relative_l2(truth: Tensor) -> float:
        frames = [((truth - mean) / deviation)[:, 0]]
        for _ in range(truth.shape[1] - 1):
            frames.append(step(frames[-1]))
        error = (torch.stack(frames, 1) * deviation + mean - truth)[:, 1:]
        return (error.square().sum((1, 3, 4)) / truth[:, 1:].square().sum((1, 3, 4))).sqrt().mean().item()

    print(json.dumps({"steps": steps, **{part: relative_l2(parts[part]) for part in ("validation", "test")}}))


if __name__ == "__main__":
    main()
