"""How many calls into CuPy a small CNN's training step makes, once it has warmed up.

Every call that queues work, copies or gives an array counts: launches, uploads, allocations and
views. Those that only choose the GPU or the stream, or read the pool's size, do not.
"""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from support.cupy_stand_in import calls, raw

EXAMPLE = Path(__file__).parents[3] / "examples" / "train_convnet.py"


def train(device, traced, batch=64):
    """The last of four steps' calls, and Adam's moments after it."""

    def step(images, labels):
        with pg.GradientTape() as tape:
            logits = model(images, training=True)
            loss = pg.reduce_mean(pg.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    rng, run = np.random.default_rng(0), pg.function(step) if traced else step
    pg.random.set_seed(0)
    with pg.device(device):
        model, optimizer = runpy.run_path(str(EXAMPLE))["network"](), pg.optimizers.Adam()
        for _ in range(4):
            images, labels = (
                rng.random((batch, 8, 8, 1), "f"),
                rng.integers(10, size=batch, dtype="i"),
            )
            with calls() as made:
                run(pg.constant(images), pg.constant(labels))
    return made, optimizer.variables[2:]


@pytest.mark.parametrize(("traced", "most"), [(False, 120), (True, 50)])
def test_a_step_makes_few_calls_uploads_only_its_batch_and_key_and_never_waits(
    cupy, monkeypatch, traced, most
):
    monkeypatch.setattr(cupy, "RawKernel", raw.CountedKernel)
    made, _ = train("cuda:1", traced)
    kinds = Counter(kind for kind, _ in made)
    print(len(made), dict(kinds))
    assert [shape for kind, shape in made if kind == "upload"] == [(64, 8, 8, 1), (64,), (4,)]
    assert kinds.keys() <= {"launch", "upload", "allocation", "view"} and len(made) <= most


@pytest.mark.slow
def test_those_steps_give_the_cpus_values(cupy):
    _, wanted = train("cpu", False, batch=4)
    for traced in (False, True):
        for ours, theirs in zip(train("cuda:1", traced, batch=4)[1], wanted, strict=True):
            scale = np.abs(theirs.numpy()).max()
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=0, atol=1e-3 * scale)
