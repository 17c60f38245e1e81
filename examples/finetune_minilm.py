"""Fine-tune MiniLM, imported from ONNX, to tell a sentence's tense. It needs plugrad-onnx.

python examples/finetune_minilm.py [--device NAME] [--steps N] [--folder PATH]

The sentences are made from lists of words. Those for the test have other subjects and verbs.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import plugrad_onnx
from tokenizers import Tokenizer

import plugrad as pg

FILES = ["onnx/model.onnx", "tokenizer.json"]
BATCH, LENGTH, STEPS = 16, 12, 30
SUBJECTS = ["the cook", "my aunt", "a pilot", "the old judge", "our neighbour", "a student"]
VERBS = ["paint", "clean", "open", "repair", "visit", "lock", "inspect"]
THINGS = ["the gate", "a boat", "that shed", "the kitchen"]
TENSES = ["{}ed", "{}s", "will {}"]


def dataset(tokenizer: Any, subjects: list[str], verbs: list[str]) -> tuple[Any, Any]:
    """Token ids, padded with zeros, and labels."""
    rows = [*product(subjects, verbs, THINGS, range(len(TENSES)))]
    ids = np.zeros([len(rows), LENGTH], np.int64)
    for row, (subject, verb, thing, tense) in zip(ids, rows, strict=True):
        tokens = tokenizer.encode(f"{subject} {TENSES[tense].format(verb)} {thing}").ids[:LENGTH]
        row[: len(tokens)] = tokens
    return ids, np.array([row[-1] for row in rows])


class Classifier(pg.Module):
    """A linear layer on the mean of the encoder's outputs."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.encoder, self.head = plugrad_onnx.load(path), pg.layers.Dense(len(TENSES))

    def __call__(self, ids: Any) -> Any:
        mask = pg.cast(ids != 0, pg.int64)
        outputs = self.encoder(input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)
        weights = pg.cast(mask, pg.float32)[..., None]
        total = pg.reduce_sum(outputs["last_hidden_state"] * weights, 1)
        return self.head(total / pg.reduce_sum(weights, 1))


def train(folder: Path, steps: int = STEPS, rate: float = 1e-4) -> tuple[float, float]:
    """The accuracy on the test's sentences, before and after."""
    tokenizer: Any = Tokenizer.from_file(str(folder / FILES[1]))
    # From tokenizers 1.0 on, only a compiled tokenizer encodes.
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    ids, labels = dataset(tokenizer, SUBJECTS[:4], VERBS[:5])
    test_ids, test_labels = dataset(tokenizer, SUBJECTS[4:], VERBS[5:])
    pg.random.set_seed(0)
    model, optimizer = Classifier(folder / FILES[0]), pg.optimizers.Adam(rate)

    @pg.function(strict=True)
    def step(ids: Any, labels: Any) -> Any:
        with pg.GradientTape() as tape:
            loss = pg.reduce_mean(
                pg.nn.sparse_softmax_cross_entropy_with_logits(labels, model(ids))
            )
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    def accuracy() -> float:
        return float(np.mean(pg.argmax(model(pg.constant(test_ids)), 1).numpy() == test_labels))

    before = accuracy()
    for count, batch in enumerate(np.random.default_rng(0).choice(len(ids), (steps, BATCH)), 1):
        print(f"step {count}: loss {float(step(ids[batch], labels[batch])):.4f}", flush=True)
    return before, accuracy()


def downloaded() -> Path:
    from huggingface_hub import hf_hub_download

    paths = [hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in FILES]
    return Path(paths[1]).parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="by default cpu, or PLUGRAD_DEVICE")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--folder", type=Path, help=f"with {' and '.join(FILES)}; else downloaded")
    args = parser.parse_args()
    if args.steps < 0:
        parser.error("--steps must not be negative")
    if args.folder and not all((args.folder / name).is_file() for name in FILES):
        parser.error(f"{args.folder} must hold {' and '.join(FILES)}")
    try:
        with pg.device(args.device):
            before, after = train(args.folder or downloaded(), args.steps)
    except pg.errors.PlugradError as error:
        raise SystemExit(str(error)) from error
    print(f"test accuracy {before:.0%} before, and {after:.0%} after")


if __name__ == "__main__":
    main()
