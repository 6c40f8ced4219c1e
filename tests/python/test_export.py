import re

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import ROOT, waves
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

STAGES = ("autoencoder", "propagator", "fno", "resnet")
SMALL = [
    *(f"{stage}.train.{setting}" for stage in STAGES for setting in ("steps=12", "batch=2", "warmup=0")),
    *("propagator.width=12", "propagator.blocks=2", "fno.width=6", "resnet.width=6", "resnet.blocks=1"),
    *("autoencoder.encoder.widths=[8,12]", "autoencoder.decoder.widths=[8,12]", "autoencoder.patch=1"),
]
PAPER = ["autoencoder.style=paper", "autoencoder.means=false", "autoencoder.encoder.blocks=1"]
PAPER += ["autoencoder.variant=full-fourier", "autoencoder.bottleneck_blocks=2"]
PAPER += ["propagator.block=paper", "propagator.dilations=[1,5]", "propagator.increment=false"]
CASES = {
    "derived": ("run", ["propagator.train.muon_learning_rate=0.1"]),
    "paper": ("run", PAPER),
    "combined": ("run", ["strategy=combined", "autoencoder.attention=factorized"]),
    "autoregressive": ("run", ["strategy=autoregressive", "autoencoder.patch=2", "propagator.modes=1"]),
    "fno": ("bench-fno", ["fno.cell_bias=false"]),
    "resnet": ("bench-resnet", []),
}
GRIDS = {(13, 18): "[wall,periodic]", (9, 6, 7): "[periodic,wall,periodic]"}


@pytest.mark.parametrize("context", [False, True])
@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_reproduces_rollout(latentpde, case, grid, context):
    data, (command, settings) = waves(3, grid), CASES[case]
    settings = [*SMALL, *settings, f"data.axes=ntc{'xyz'[: len(grid)]}", f"data.boundary={GRIDS[grid]}"]
    settings += ["propagator.modes=[2,1,2]"] * (len(grid) == 3 and case != "autoregressive")
    inputs, given = {"fields": data[:, 0]}, []
    if context:
        data[:, :, 2] = data[:, :1, 2]
        data[:, :, 1, 2:5, 3] = np.nan
        parameters = np.float32([np.geomspace(1e-3, 1, len(data)), np.linspace(-2, 3, len(data))])
        np.save("a.npy", parameters[0])
        np.save("b.npy", parameters[1])
        given = ["data.parameters=a.npy,b.npy"]
        settings += [*given, "data.static=c2"]
        inputs = {"fields": data[:, 0, :2], "static": data[:, 0, 2:], "parameters": parameters.T}
    np.save("own.npy", data)
    model = "" if command == "run" else f"--{case}"
    latentpde(f"{command} own.npy", *settings)
    latentpde(f"rollout runs/own --input own.npy --steps 5 --output out.npy {model}", *given)
    latentpde(f"export runs/own onnx {model}")

    paths = [f"onnx/{name}.onnx" for name in ("encoder", "propagator", "decoder")]
    for path in paths:
        onnx.checker.check_model(path, full_check=True)
    encoder, propagator, decoder = map(onnxruntime.InferenceSession, paths)
    (latent,) = encoder.run(None, inputs)
    for expected in np.load("out.npy").swapaxes(0, 1):
        (latent,) = propagator.run(None, {"latent": latent})
        (fields,) = decoder.run(None, {"latent": latent})
        known = ~np.isnan(expected)
        error = np.linalg.norm((fields - expected)[known]) / np.linalg.norm(expected[known])
        assert error < 1e-4
    print(f"relative error {error:.1e}")


def test_the_example_in_the_docs_runs(latentpde):
    latentpde(f"run {ROOT / 'data/sample.npy'}", "data.axes=ntxy", *SMALL)
    start = np.load(ROOT / "data/sample.npy")[:2, 0, None].astype(np.float32)
    np.save("start.npy", start)
    latentpde("export runs/sample onnx")
    latentpde("rollout runs/sample --input start.npy --steps 5 --output out.npy", "data.axes=ncxy")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[1], {})
    np.testing.assert_allclose(np.load("prediction.npy"), np.load("out.npy"), atol=1e-4)


def test_tensorboard_reads_the_same_curves_as_the_csv(latentpde):
    np.save("own.npy", waves(1, (8, 10)))
    latentpde("train-ae own.npy", "data.axes=ntcxy", *SMALL)
    events = EventAccumulator("runs/own/autoencoder").Reload()
    latentpde("train-ae own.npy --further", "data.axes=ntcxy", *SMALL)
    events.Reload()
    rows = np.genfromtxt("runs/own/autoencoder/log.csv", delimiter=",", names=True)
    assert rows["step"][-1] == 24
    for tag in ("loss", "learning_rate", "validation_rel_l2"):
        expected = [(row["step"], row[tag]) for row in rows if not np.isnan(row[tag])]
        np.testing.assert_allclose([(event.step, event.value) for event in events.Scalars(tag)], expected, rtol=1e-6)
