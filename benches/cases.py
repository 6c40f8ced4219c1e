"""What compare.py times."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Case:
    """A network of a preset, on random data of this shape. With no preset, the sizes are derived from the shape."""

    network: str
    preset: str | None
    channels: int
    grid: tuple[int, ...]
    periodic: bool
    batch: int | None = None
    settings: tuple[str, ...] = ()
    # The name of the peer's own definition. Without one, the peer follows the config.
    peer: str | None = None


def paper_style(width: int) -> tuple[str, ...]:
    wide = 2 * width
    sides = (f"encoder.widths={[width, width, wide, wide]}", f"decoder.widths={[width, width, width, wide]}")
    return (*(f"autoencoder.{side}" for side in sides), f"propagator.width={width}", f"fno.width={width}")


NETWORKS = {"ae": "autoencoder", "prop": "propagator", "fno": "fno"}
FLOW, SMOKE = Case("", None, 1, (64, 64), True), Case("", None, 4, (32, 32, 32), False)
PAPER_2D, PAPER_3D = replace(FLOW, preset="ns2d-paper"), replace(SMOKE, preset="smoke3d-paper", grid=(64, 64, 64))

PAPER = {
    f"{short}{dims}": replace(case, network=network, peer=f"{short}{dims}")
    for dims, case in [("2d", PAPER_2D), ("3d", PAPER_3D)]
    for short, network in NETWORKS.items()
}


def at_batches(*batches: int) -> dict[str, Case]:
    return {f"{name}-b{n}": replace(case, batch=n) for (name, case), n in zip(PAPER.items(), batches, strict=True)}


UNTUNED = {
    "ns2d-quick": replace(FLOW, preset="ns2d-quick"),
    "smoke3d-quick": replace(SMOKE, preset="smoke3d-quick"),
    "width24": replace(PAPER_2D, settings=paper_style(24), batch=8),
    "width96": replace(PAPER_2D, settings=paper_style(96), batch=8),
    "96x192": Case("", None, 3, (96, 192), True),
    "61x121-walls": Case("", None, 4, (61, 121), False),
}
ROLLOUTS = [("ns2d-quick", 1), ("ns2d-quick", 64), ("smoke3d-quick", 1), ("ns2d-paper", 1), ("ns2d-paper", 64)]

SUITES = {
    "paper": PAPER,
    "cpu": at_batches(16, 64, 16, 1, 1, 1),
    "batches": at_batches(3, 5, 64, 2, 4, 2),
    "untuned": {
        f"{short}-{name}": replace(case, network=network)
        for name, case in UNTUNED.items()
        for short, network in NETWORKS.items()
    },
    "rollouts": {
        f"{name}-b{batch}": replace(UNTUNED.get(name, PAPER_2D), network="rollout", batch=batch)
        for name, batch in ROLLOUTS
    },
}
CASES = {name: case for suite in SUITES.values() for name, case in suite.items()}
