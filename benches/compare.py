"""Time one optimiser step of the paper's 2D networks in latentpde and in PyTorch, in turn, on the CPU.

    python benches/compare.py target/release/latentpde [--batch 16] [--compile]

Prints a Markdown table. PyTorch's figure is its fastest f32 mode.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

PEER = Path(__file__).parent / "peer" / "bench.py"
NETWORKS = {"autoencoder": "ae2d", "propagator": "prop2d", "fno": "fno2d"}


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--batch", default="64")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile (minutes)")
    args = parser.parse_args()
    print("| Network | Batch | latentpde, s | PyTorch, s | Its fastest mode | Ratio |\n|---|--:|--:|--:|---|--:|")
    for network, peer_name in NETWORKS.items():
        options = ["--batch", args.batch, "--precision", "f32", *["--compile"] * args.compile]
        modes = [json.loads(line) for line in output(sys.executable, PEER, peer_name, *options).splitlines()]
        peer = min(modes, key=lambda mode: mode["step_s"])
        options = ["--network", network, "--batch", args.batch, "--set", "device=cpu", "--json"]
        ours = json.loads(output(args.binary, "bench", "ns2d-paper", *options))["networks"][network]["step_s"]
        mode = "compiled" if peer["compiled"] else "channels-last" if peer["channels_last"] else "eager"
        row = [network, args.batch, f"{ours:.3f}", f"{peer['step_s']:.3f}", mode, f"{peer['step_s'] / ours:.2f}"]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
