"""The targets for real models, against PyTorch within this run. It needs torch and transformers.

python benchmarks/targets/models.py [agreement] [gpt2_gradient] [gpt2_training] [convnet]
"""

import resource
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from figures import Figure, in_new_process, parse, ratio, report

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = "distilbert/distilgpt2"
# The last token is only a label, so that each library runs its model on 4 by 128 tokens.
IDS = np.random.default_rng(0).integers(0, 50257, (4, 129))

Step = Callable[[], object]


def plugrad_gpt2() -> Any:
    example = runpy.run_path(str(EXAMPLES / "gpt2.py"))
    return example["load"](example["find"](MODEL))


def torch_gpt2() -> tuple[Any, Callable[[], tuple[Any, Any]]]:
    """The model without dropout, and a function that gives its logits and loss."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.GPT2LMHeadModel.from_pretrained(MODEL, dtype=torch.float32).eval()
    ids = torch.from_numpy(IDS)

    def forward() -> tuple[Any, Any]:
        logits = model(ids[:, :-1], use_cache=False).logits
        return logits, torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    return model, forward


def plugrad_gpt2_step(updates: bool) -> Step:
    import plugrad as pg

    model, ids = plugrad_gpt2(), pg.constant(IDS, pg.int32)
    variables, optimizer = model.trainable_variables, pg.optimizers.AdamW(5e-5, 0.01)

    def step(ids: pg.Tensor) -> None:
        with pg.GradientTape() as tape:
            loss = model.loss(ids)
        gradients = tape.gradient(loss, variables)
        if updates:
            optimizer.apply_gradients(zip(gradients, variables, strict=True))

    return partial(pg.function(step) if updates else step, ids)


def torch_gpt2_step(updates: bool) -> Step:
    import torch

    model, forward = torch_gpt2()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0.01)

    def step() -> None:
        forward()[1].backward()
        if updates:
            optimizer.step()
        optimizer.zero_grad()

    return step


def digits(side: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    return rng.random((64, side, side, 1), np.float32), rng.integers(0, 10, 64)


def plugrad_convnet_step(side: int, eager: bool = False) -> Step:
    import plugrad as pg

    example = runpy.run_path(str(EXAMPLES / "train_convnet.py"))
    step = example["training_step"](example["network"](), pg.optimizers.AdamW())
    step = step.python_function if eager else step
    images, labels = map(pg.constant, digits(side))
    return lambda: step(images, labels)


def torch_convnet_step(side: int) -> Step:
    import torch
    from torch import nn

    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.25), nn.Linear(8 * side * side, 10)),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    images, labels = map(torch.from_numpy, digits(side))
    images = images.reshape(64, 1, side, side)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


# For each workload: plugrad's step, PyTorch's, their argument, and how many steps to time.
WORKLOADS: dict[str, tuple[Any, Any, Any, int]] = {
    "gpt2_gradient": (plugrad_gpt2_step, torch_gpt2_step, False, 3),
    "gpt2_training": (plugrad_gpt2_step, torch_gpt2_step, True, 3),
    "convnet_8x8": (plugrad_convnet_step, torch_convnet_step, 8, 300),
    "convnet_28x28": (plugrad_convnet_step, torch_convnet_step, 28, 30),
    "eager_8x8": (partial(plugrad_convnet_step, eager=True), torch_convnet_step, 8, 300),
    "eager_28x28": (partial(plugrad_convnet_step, eager=True), torch_convnet_step, 28, 30),
}


def work(workload: str, library: str) -> tuple[float, int]:
    """The median seconds of a step after warming up, and this process's peak bytes."""
    ours, theirs, argument, count = WORKLOADS[workload]
    step, times = (ours if library == "plugrad" else theirs)(argument), []
    for _ in range(count + max(count // 3, 2)):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return statistics.median(times[-count:]), peak << 10 * (sys.platform != "darwin")


def side_by_side(
    workload: str, most_time: float, most_memory: float = 0, rounds: int = 1
) -> Iterator[Figure]:
    """The libraries take turns, each in a process of its own, and the fastest round counts."""
    libraries = ("plugrad", "torch")
    turns = [[in_new_process(work, workload, each) for each in libraries] for _ in range(rounds)]
    ours, theirs = map(min, zip(*turns, strict=True))
    yield ratio(f"{workload} time", ours[0], theirs[0], most_time)
    if most_memory:
        yield ratio(f"{workload} memory", ours[1], theirs[1], most_memory, "MiB")


def agreement() -> Iterator[Figure]:
    """The largest difference from PyTorch, over each tensor's largest value, on every device."""
    import plugrad as pg

    theirs, forward = torch_gpt2()
    logits, loss = forward()
    loss.backward()
    wanted = {"logits": logits.detach().numpy(), "loss": loss.detach().numpy()}
    wanted |= {name: each.grad.numpy() for name, each in theirs.transformer.named_parameters()}
    for device in pg.devices():
        with pg.device(device):
            model, ids = plugrad_gpt2(), pg.constant(IDS, pg.int32)
            with pg.GradientTape() as tape:
                loss = model.loss(ids)
            got = {"logits": model(ids[:, :-1]), "loss": loss}
            got |= tape.gradient(loss, model.named_variables())
        errors = {
            name: np.nan_to_num(abs(got[name].numpy() - value).max() / abs(value).max(), nan=np.inf)
            for name, value in wanted.items()
        }
        worst = max(errors, key=errors.__getitem__)
        note = f"{worst}, of {len(errors)} tensors"
        yield Figure(f"agreement on {device}", errors[worst], 1e-3, note)


def convnet() -> Iterator[Figure]:
    for workload in ("convnet_8x8", "convnet_28x28", "eager_8x8", "eager_28x28"):
        yield from side_by_side(workload, 2.0, rounds=3)


# A child's peak memory starts at its parent's, so what fills this process comes last.
TARGETS: dict[str, Callable[[], Iterator[Figure]]] = {
    "gpt2_gradient": lambda: side_by_side("gpt2_gradient", 1.3, 1.3),
    "gpt2_training": lambda: side_by_side("gpt2_training", 1.3, 1.3),
    "convnet": convnet,
    "agreement": agreement,
}


if __name__ == "__main__":
    sys.exit(report(figure for name in parse(__doc__, TARGETS).names for figure in TARGETS[name]()))
