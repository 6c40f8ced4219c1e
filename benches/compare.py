"""Time latentpde and PyTorch in turn, and print the ratios as Markdown.

    python benches/compare.py target/release/latentpde --compile
    python benches/compare.py target/release/latentpde untuned rollouts prop3d --batch 2
    python benches/compare.py target/release/latentpde --device cuda --compile

A row is one optimiser step, or one frame of a rollout. PyTorch's figure is its fastest mode at the precisions asked for.
On CUDA it first checks the kernels, and last trains ns2d-quick for half a minute.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, SUITES

Json = dict[str, Any]

PEER = Path(__file__).parent / "peer" / "bench.py"
HEADER = "| Case | Batch | latentpde, ms | PyTorch eager, ms | Its fastest, ms | Ratio | GB | PyTorch, GB |"
# A rollout is lengthened until it takes this long.
ROLLOUT_SECONDS = 1.0


def output(*command: str | Path, check: bool = True) -> str:
    return subprocess.run(command, check=check, stdout=subprocess.PIPE, text=True).stdout


class Comparison:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.cuda = args, scratch, args.device == "cuda"

    def latentpde(self, cache: str, *arguments: str) -> Json:
        """With a kernel cache of this name, which starts empty."""
        command = ["env", f"XDG_CACHE_HOME={self.scratch / cache}", self.args.binary, *arguments, "--json"]
        return json.loads(output(*command, "--set", f"device={self.args.device}"))

    def batch(self, name: str) -> list[str]:
        batch = self.args.batch or CASES[name].batch
        return ["--batch", str(batch)] if batch else []

    def random_data(self, name: str, trajectories: int) -> Path:
        case, path = CASES[name], self.scratch / f"{name}-{trajectories}.npy"
        if not path.exists():
            np.save(path, np.random.default_rng(0).random((trajectories, 3, case.channels, *case.grid), np.float32))
        return path

    def config(self, name: str) -> list[str]:
        case, data = CASES[name], self.random_data(name, 3)
        settings = [f"data.path={data}", f"data.axes=ntc{'xyz'[: len(case.grid)]}", f"run={self.scratch / name}"]
        settings += [f"data.boundary={'periodic' if case.periodic else 'wall'}", *case.settings]
        return [case.preset or str(data), *(f"--set={setting}" for setting in settings)]

    def ours(self, name: str) -> Json:
        network = CASES[name].network
        if network == "rollout":
            return self.rollout(name)
        options = ["--network", network, *self.batch(name), f"--set=precision={self.args.precision}"]
        return self.latentpde(name, "bench", *self.config(name), *options)["networks"][network]

    def rollout(self, name: str) -> Json:
        """The time that more frames add to the whole command, writing included."""
        trajectories = int(self.batch(name)[1])
        budgets = (
            f"--set={stage}.train.{key}=1" for stage in ("autoencoder", "propagator") for key in ("steps", "batch")
        )
        self.latentpde(name, "run", *self.config(name), *budgets)
        files = [f"--input={self.random_data(name, trajectories)}", f"--output={self.scratch / 'out.npy'}"]

        def seconds(steps: int) -> float:
            start = time.perf_counter()
            self.latentpde(name, "rollout", str(self.scratch / name), *files, f"--steps={steps}", "--overwrite")
            return time.perf_counter() - start

        steps = 4
        while seconds(steps) < ROLLOUT_SECONDS:
            steps *= 2
        step_s = float(np.median([seconds(1 + steps) - seconds(1) for _ in range(3)])) / steps
        return {"batch": trajectories, "step_s": step_s}

    def peer(self, name: str, *options: str) -> list[Json]:
        case, problem = CASES[name], self.scratch / f"{name}.json"
        shape = {"channels": case.channels, "grid": case.grid, "periodic": case.periodic}
        problem.write_text(json.dumps({"config": self.latentpde(name, "config", *self.config(name)), **shape}))
        network = [case.peer] if case.peer else [case.network, f"--problem={problem}"]
        device = ["--device", self.args.device, "--precision", *self.args.peer_precision]
        lines = output(sys.executable, PEER, *network, *device, *self.batch(name), *options, check=False).splitlines()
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
        for name in self.args.cases:
            self.config(name)
        with ThreadPoolExecutor(2 * len(self.args.cases) + 2) as pool:
            jobs: list[Future[Any]] = [pool.submit(self.check), pool.submit(self.quick, "warm", "steps", (10, 10))]
            cold = {name: pool.submit(self.ours, name) for name in self.args.cases}
            for name in self.args.cases * self.args.compile:
                # PyTorch's large 3D networks need the memory that ours hold meanwhile.
                jobs.append(pool.submit(self.compile_peer, name, [cold[name]] * (len(CASES[name].grid) == 3)))
            for job in jobs:
                job.result()
        # PyTorch tuned its kernels on a busy GPU, so it is made to tune them again.
        for choice in (self.scratch / "inductor").rglob("*.best_config"):
            choice.unlink()
        return {name: job.result().get("startup_s", 0) for name, job in cold.items()}

    def compile_peer(self, name: str, after: list[Future[Json]]) -> None:
        for job in after:
            job.result()
        self.peer(name, "--only-compile", "--repeats", "1")

    def row(self, name: str, cold: dict[str, float]) -> str:
        modes = self.peer(name, *["--compile"] * self.args.compile, "--repeats", "11" if self.cuda else "3")
        eager = min(mode["step_s"] for mode in modes if not mode["compiled"])
        best, ours = min(modes, key=lambda mode: mode["step_s"]), self.ours(name)
        if ours.get("parameters", best["parameters"]) != best["parameters"]:
            sys.exit(f"{name} has {ours['parameters']} parameters, but the peer's has {best['parameters']}")
        row = [name, str(ours["batch"]), *(f"{1e3 * s:.2f}" for s in (ours["step_s"], eager, best["step_s"]))]
        row += [f"{best['step_s'] / ours['step_s']:.2f}"]
        # A process's peak only grows, so on the CPU that of the first mode is the only one that stands alone.
        sides = (ours, best if self.cuda else modes[0])
        row += [f"{side['peak_bytes'] / 1e9:.2f}" if "peak_bytes" in ours else "" for side in sides]
        row += [f"{cold[name]:.0f}, {ours.get('startup_s', 0):.1f}"] if self.cuda else []
        failed = self.args.compile and not modes[-1]["compiled"]
        return f"| {' | '.join(row)} |{' torch.compile failed' * failed}"

    def run(self) -> None:
        cold = self.compile_everything() if self.cuda else {}
        print(f"\n{HEADER}{' Start-up cold, warm, s |' * self.cuda}\n|---|{'--:|' * (7 + self.cuda)}", flush=True)
        for name in self.args.cases:
            print(self.row(name, cold), flush=True)
        if self.cuda:
            latent = self.quick("quick-run", "minutes", (0.1, 0.4))["latent"]
            print(f"\nns2d-quick: rel_l2 {latent['rel_l2']:.4f} after {latent['train_s']:.0f} s of training.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("cases", nargs="*", help=f"suites ({', '.join(SUITES)}) or their rows; default: cpu, or paper")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--batch", type=int, help="default: each case's")
    parser.add_argument("--precision", default="auto", choices=["auto", "f32", "bf16"])
    parser.add_argument("--peer-precision", nargs="+", choices=["f32", "bf16"], help="default: those that can be fast")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile (minutes)")
    args = parser.parse_args()
    cuda = args.device == "cuda"
    has_bf16 = args.precision != "f32" and "bf16" in Path("/proc/cpuinfo").read_text()
    args.peer_precision = args.peer_precision or (["bf16"] if cuda else ["f32", *["bf16"] * has_bf16])
    args.cases = [case for name in args.cases or ["paper" if cuda else "cpu"] for case in SUITES.get(name, [name])]
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}; there are {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as scratch:
        if cuda:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(scratch) / "inductor")
        Comparison(args, Path(scratch)).run()


if __name__ == "__main__":
    main()
