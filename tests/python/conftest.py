"""Tests of what latentpde writes, by other projects' readers. LATENTPDE names the binary."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("LATENTPDE", ROOT / "target/release/latentpde")).resolve()


@pytest.fixture
def latentpde(tmp_path, monkeypatch):
    """Runs a command in an empty folder, with each of the further arguments as a setting."""
    monkeypatch.chdir(tmp_path)

    def run(command, *settings):
        sets = [f"--set={setting}" for setting in ("device=cpu", *settings)]
        subprocess.run([BINARY, *command.split(), *sets], check=True)

    return run


def waves(channels, grid, trajectories=6, frames=7):
    """Travelling waves, [trajectory, time, channel, x, y(, z)], with a mean and a size for each channel."""
    n, t, c, *places = np.indices((trajectories, frames, channels, *grid))
    phase = 2.4 * n + 0.5 * t + sum((0.3 + 0.1 * axis * c) * place for axis, place in enumerate(places))
    return (3 * c + (1 + c) * np.sin(phase)).astype(np.float32)
