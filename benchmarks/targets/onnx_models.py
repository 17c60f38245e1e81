"""Imported ONNX models under `function`, over onnxruntime. They need PyTorch and plugrad-onnx.

python benchmarks/targets/onnx_models.py [--rounds N] [--device NAME] [case ...]

MiniLM is downloaded from Hugging Face. With --device, only the results are compared.
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import plugrad as pg

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import peer_steps
from peer_steps import Contestant, median_time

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
        peer_steps._prepared[kind] = lambda: session.run(None, inputs)
    else:
        import plugrad_onnx

        model = pg.function(plugrad_onnx.load(path), strict=True)
        peer_steps._prepared[kind] = lambda: [y.numpy() for y in model(**inputs).values()]
    peer_steps._prepared[kind]()
    return peer_steps._prepared[kind]()[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--rounds", type=int, choices=range(1, 101), default=5, metavar="N")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    misses, paths = 0, dict[str, str]()
    with (
        tempfile.TemporaryDirectory() as folder,
        Contestant(f"plugrad.function@{args.device}") as a,
        Contestant("onnxruntime") as b,
    ):
        for name in args.cases or CASES:
            model, shape = CASES[name]
            paths[model] = paths.get(model) or MODELS[model](Path(folder))
            found, wanted = (c.run(prepare, paths[model], inputs_of(model, shape)) for c in (a, b))
            error = abs(found - wanted).max()
            misses += not error <= TOLERANCE
            line = f"{name:14}differs by {error:.0e} (at most {TOLERANCE:.0e})"
            if args.device == "cpu":
                times = [[c.run(median_time) for c in (a, b)] for _ in range(args.rounds)]
                ours, theirs = map(min, zip(*times, strict=True))
                misses += ours > MOST * theirs
                line += f"{ours / theirs:6.2f}  (at most {MOST})"
                line += f"  {ours * 1e3:.1f} ms against {theirs * 1e3:.1f}"
            print(line, flush=True)
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
