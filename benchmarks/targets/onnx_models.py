"""Imported ONNX models under `function`, over onnxruntime. They need PyTorch and plugrad-onnx.

python benchmarks/targets/onnx_models.py [--rounds N] [--device NAME] [case ...]

MiniLM is downloaded from Hugging Face. With --device, only the results are compared.
"""

import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from figures import ROUNDS, Figure, parse, ratio, report
from peer_steps import Contestant, _prepared, median_time

import plugrad as pg

MOST, TOLERANCE = 1.3, 1e-4
CASES = {  # The model, and the shape of its inputs.
    "minilm_1x32": ("minilm", (1, 32)),
    "minilm_8x128": ("minilm", (8, 128)),
    "resnet18_1": ("resnet18", (1, 3, 224, 224)),
    "resnet18_8": ("resnet18", (8, 3, 224, 224)),
}


def minilm(folder: Path) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def resnet18(folder: Path) -> str:
    """With random weights, and the statistics of one random batch."""
    import torch
    from torch import nn

    def conv(inputs: int, outputs: int, size: int, stride: int) -> list[Any]:
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return [layer, nn.BatchNorm2d(outputs, momentum=1.0)]

    class Block(nn.Module):  # type: ignore[misc]
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            first, second = conv(inputs, outputs, 3, stride), conv(outputs, outputs, 3, 1)
            self.long = nn.Sequential(*first, nn.ReLU(), *second)
            self.short = nn.Sequential(*conv(inputs, outputs, 1, stride) if stride > 1 else [])

        def forward(self, x: Any) -> Any:
            return torch.relu(self.long(x) + self.short(x))

    torch.manual_seed(0)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [*conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    network = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)
    images, path = torch.randn(2, 3, 224, 224), str(folder / "resnet18.onnx")
    network(images)
    with warnings.catch_warnings(action="ignore"):  # The newer exporter needs onnxscript.
        names = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
        torch.onnx.export(network.eval(), (images,), path, dynamo=False, **names)
    return path


MODELS: dict[str, Callable[[Path], str]] = {"minilm": minilm, "resnet18": resnet18}


def inputs_of(model: str, shape: tuple[int, ...]) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    if model == "resnet18":
        return {"images": rng.standard_normal(shape, np.float32)}
    ids, lengths = rng.integers(1000, 30000, shape), rng.integers(1, shape[1], (shape[0], 1))
    mask = (np.arange(shape[1]) <= lengths).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}


def prepare(kind: str, path: str, inputs: dict[str, Any]) -> Any:
    """Makes the step that `median_time` times, and gives the result of its second call."""
    if kind == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        _prepared[kind] = lambda: session.run(None, inputs)
    else:
        import plugrad_onnx

        model = pg.function(plugrad_onnx.load(path), strict=True)
        _prepared[kind] = lambda: [y.numpy() for y in model(**inputs).values()]
    _prepared[kind]()
    return _prepared[kind]()[0]


def figures(cases: list[str], device: str, rounds: int) -> Iterator[Figure]:
    paths: dict[str, str] = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        Contestant(f"plugrad.function@{device}") as a,
        Contestant("onnxruntime") as b,
    ):
        for name in cases:
            model, shape = CASES[name]
            paths[model] = paths.get(model) or MODELS[model](Path(folder))
            found, wanted = (c.run(prepare, paths[model], inputs_of(model, shape)) for c in (a, b))
            yield Figure(f"{name}: difference", abs(found - wanted).max(), TOLERANCE)
            if device == "cpu":
                times = [[c.run(median_time) for c in (a, b)] for _ in range(rounds)]
                ours, theirs = map(min, zip(*times, strict=True))
                yield ratio(f"{name}: time", ours, theirs, MOST)


if __name__ == "__main__":
    args = parse(__doc__, CASES, rounds=ROUNDS, device={"default": "cpu"})
    sys.exit(report(figures(args.names, args.device, args.rounds)))
