"""Print the billions of floating-point operations in one step of each paper-size network, per sample.

They are PyTorch's count for convolutions and matrix products, forward and backward, done directly. FFTs are left out.
"""

import torch
from models import NETWORKS
from torch.utils.flop_counter import FlopCounterMode

for name, (build, shape, unroll, _) in NETWORKS.items():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model, state = build(), torch.empty(1, *shape)
        for _ in range(unroll):
            state = model(state)
        state.sum().backward()
    print(f"{name:7} {counter.get_total_flops() / 1e9:8.2f}")
