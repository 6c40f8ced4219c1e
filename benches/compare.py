"""Time one optimiser step of the paper's networks in latentpde and in PyTorch, in turn.

    python benches/compare.py target/release/latentpde [NETWORK ...] [--batch 16] [--compile]
    python benches/compare.py target/release/latentpde --device cuda --compile

Prints Markdown as it goes. PyTorch's figure is its fastest mode: in f32 on the CPU, and in bf16 on CUDA.
On CUDA it first checks the kernels, and last trains ns2d-quick for half a minute.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PEER = Path(__file__).parent / "peer" / "bench.py"
NETWORKS = {
    f"{short}{dims}": (preset, network)
    for dims, preset in [("2d", "ns2d-paper"), ("3d", "smoke3d-paper")]
    for short, network in [("ae", "autoencoder"), ("prop", "propagator"), ("fno", "fno")]
}
HEADER = "| Network | Batch | latentpde, ms | PyTorch eager, ms | Its fastest, ms | Ratio | GB | PyTorch, GB |"


def output(*command: str | Path, check: bool = True) -> str:
    return subprocess.run(command, check=check, stdout=subprocess.PIPE, text=True).stdout


class Comparison:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.cuda = args, scratch, args.device == "cuda"
        self.batch = ["--batch", args.batch] if args.batch else []

    def latentpde(self, cache: str, *arguments: str) -> Json:
        """With a kernel cache of this name, which starts empty."""
        command = ["env", f"XDG_CACHE_HOME={self.scratch / cache}", self.args.binary, *arguments, "--json"]
        return json.loads(output(*command, "--set", f"device={self.args.device}"))

    def ours(self, name: str) -> Json:
        preset, network = NETWORKS[name]
        return self.latentpde(name, "bench", preset, "--network", network, *self.batch)["networks"][network]

    def peer(self, name: str, *options: str) -> list[Json]:
        device = ["--device", "cuda", "--precision", "bf16"] if self.cuda else ["--precision", "f32"]
        lines = output(sys.executable, PEER, name, *device, *self.batch, *options, check=False).splitlines()
        return [json.loads(line) for line in lines]

    def quick(self, run: str, budget: str, amounts: tuple[float, float]) -> Json:
        stages = zip(("autoencoder", "propagator"), amounts, strict=True)
        settings = [f"{stage}.train.{budget}={amount}" for stage, amount in stages]
        settings += [f"run={self.scratch / run}", f"data.path={self.scratch / 'quick.npy'}"]
        return self.latentpde("quick", "run", "ns2d-quick", *(f"--set={setting}" for setting in settings))["models"]

    def check(self) -> None:
        checks = self.latentpde("check", "devices", "--check")["devices"][0]["checks"]
        for kind in sorted({check["format"] for check in checks}):
            worst = max(check["error"] for check in checks if check["format"] == kind)
            print(f"All kernels pass in {kind}; the largest relative error is {worst:.1e}.", flush=True)

    def compile_everything(self) -> dict[str, float]:
        """Side by side, since it is nearly all CPU time. Returns the seconds of our cold starts."""
        with ThreadPoolExecutor(2 * len(NETWORKS) + 2) as pool:
            jobs: list[Future[Any]] = [pool.submit(self.check), pool.submit(self.quick, "warm", "steps", (10, 10))]
            cold = {name: pool.submit(self.ours, name) for name in self.args.networks}
            for name in self.args.networks * self.args.compile:
                # PyTorch's large 3D networks need the memory that ours hold meanwhile.
                jobs.append(pool.submit(self.compile_peer, name, [cold[name]] * name.endswith("3d")))
            for job in jobs:
                job.result()
        # PyTorch tuned its kernels on a busy GPU, so it is made to tune them again.
        for choice in (self.scratch / "inductor").rglob("*.best_config"):
            choice.unlink()
        return {name: job.result()["startup_s"] for name, job in cold.items()}

    def compile_peer(self, name: str, after: list[Future[Json]]) -> None:
        for job in after:
            job.result()
        self.peer(name, "--only-compile", "--repeats", "1")

    def run(self) -> None:
        cold = self.compile_everything() if self.cuda else {}
        print(f"\n{HEADER}{' Start-up cold, warm, s |' * self.cuda}\n|---|{'--:|' * (7 + self.cuda)}", flush=True)
        for name in self.args.networks:
            modes = self.peer(name, *["--compile"] * self.args.compile, "--repeats", "11" if self.cuda else "5")
            eager = min(mode["step_s"] for mode in modes if not mode["compiled"])
            best, ours = min(modes, key=lambda mode: mode["step_s"]), self.ours(name)
            row = [name, str(ours["batch"]), *(f"{1e3 * s:.2f}" for s in (ours["step_s"], eager, best["step_s"]))]
            row += [f"{best['step_s'] / ours['step_s']:.2f}"]
            row += [f"{side['peak_bytes'] / 1e9:.2f}" if side["peak_bytes"] else "" for side in (ours, best)]
            row += [f"{cold[name]:.0f}, {ours['startup_s']:.1f}"] if self.cuda else []
            failed = self.args.compile and not modes[-1]["compiled"]
            print(f"| {' | '.join(row)} |{' torch.compile failed' * failed}", flush=True)
        if self.cuda:
            latent = self.quick("quick-run", "minutes", (0.1, 0.4))["latent"]
            print(f"\nns2d-quick: rel_l2 {latent['rel_l2']:.4f} after {latent['train_s']:.0f} s of training.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("networks", nargs="*", help=f"of {' '.join(NETWORKS)}; default: all, or the 2D ones on the CPU")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--batch", help="default: the paper's")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile (minutes)")
    args = parser.parse_args()
    args.networks = args.networks or [name for name in NETWORKS if args.device == "cuda" or name.endswith("2d")]
    if unknown := set(args.networks) - set(NETWORKS):
        parser.error(f"no such network: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(scratch) / "inductor")
        Comparison(args, Path(scratch)).run()


if __name__ == "__main__":
    main()
