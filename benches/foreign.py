"""Data from another project's solvers, exponax's, as plain arrays that say nothing about themselves."""

import argparse
from pathlib import Path
from typing import Any

import exponax
import jax
import numpy as np

FRAMES = 31


def kolmogorov(cells: int) -> tuple[Any, Any, int]:
    """The stepper from frame to frame, the source of starts, and the frames to drop."""
    solver = exponax.stepper.KolmogorovFlowVorticity(2, 2 * np.pi, cells, 0.01, diffusivity=0.01)
    starts = exponax.ic.RandomTruncatedFourierSeries(2, cutoff=5, max_one=True)
    return exponax.RepeatedStepper(solver, 20), starts, 75


def gray_scott(cells: int) -> tuple[Any, Any, int]:
    solver = exponax.stepper.reaction.GrayScott(2, 1.0, cells, 2.0)
    blobs = exponax.ic.RandomGaussianBlobs(2, num_blobs=3, position_range=(0.1, 0.9), variance_range=(0.001, 0.004))

    def starts(cells: int, key: jax.Array) -> jax.Array:
        blob = blobs(cells, key=key)
        return jax.numpy.concatenate([1 - blob / blob.max(), blob / blob.max()])

    return exponax.RepeatedStepper(solver, 15), starts, 5


def main() -> None:
    problems = {"kolmogorov": kolmogorov, "gray-scott": gray_scott}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=problems)
    parser.add_argument("output", type=Path)
    parser.add_argument("--trajectories", type=int, default=120)
    parser.add_argument("--cells", type=int, default=64)
    options = parser.parse_args()
    step, starts, dropped = problems[options.problem](options.cells)
    solve = jax.jit(lambda start: exponax.rollout(step, FRAMES)(exponax.repeat(step, dropped)(start)))
    keys = jax.random.split(jax.random.PRNGKey(0), options.trajectories)
    np.save(options.output, np.stack([solve(starts(options.cells, key=key)) for key in keys]).astype(np.float32))


if __name__ == "__main__":
    main()
