"""GPT-2 in plugrad: load it, fine-tune it on a text file if one is given, and continue a prompt.

python examples/gpt2.py --prompt "The tape records"
python examples/gpt2.py --device opencl:0 --train book.txt --steps 100 --save tuned
python examples/gpt2.py --model tuned --temperature 0
"""

import argparse
import json
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from tokenizers import Tokenizer

import plugrad as pg

DEFAULT_MODEL = "distilbert/distilgpt2"
CONFIG, WEIGHTS, TOKENIZER = FILES = ("config.json", "model.safetensors", "tokenizer.json")
SIZES = ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer")
# What this model computes. A configuration that asks for anything else is refused.
FIXED = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}

Config = Mapping[str, Any]
Memory = tuple[pg.Tensor, pg.Tensor]
"""One block's keys and values so far, each of shape (batch, length, width)."""


class InputError(Exception):
    """The model, the prompt or the text cannot be used."""


def dense(inputs: int, outputs: int) -> pg.layers.Dense:
    layer = pg.layers.Dense(outputs, kernel_initializer="zeros")
    layer.build((None, inputs))
    return layer


def embedding(rows: int, config: Config) -> pg.layers.Embedding:
    layer = pg.layers.Embedding(rows, config["n_embd"], "zeros")
    layer.build()
    return layer


def layer_norm(config: Config) -> pg.layers.LayerNormalization:
    layer = pg.layers.LayerNormalization(epsilon=config.get("layer_norm_epsilon", 1e-5))
    layer.build((None, config["n_embd"]))
    return layer


class Block(pg.layers.Layer):
    """Causal self-attention and then a two-layer network, each added to its input."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.heads = config["n_embd"], config["n_head"]
        inner = config.get("n_inner") or 4 * width
        self.attention_norm, self.network_norm = layer_norm(config), layer_norm(config)
        self.project, self.mix = dense(width, 3 * width), dense(width, width)
        self.widen, self.narrow = dense(width, inner), dense(inner, width)
        self.attention_dropout = pg.layers.Dropout(config.get("attn_pdrop", 0.1))
        self.dropout = pg.layers.Dropout(config.get("resid_pdrop", 0.1))

    def attend(
        self, query: pg.Tensor, key: pg.Tensor, value: pg.Tensor, mask: pg.Tensor, training: bool
    ) -> pg.Tensor:
        if not (training and self.attention_dropout.rate):
            return pg.nn.attention(query, key, value, mask)
        # Dropout acts on the weights, which the one op never shows.
        scores = pg.einsum("bqhw,bkhw->bhqk", query / math.sqrt(query.shape[-1]), key)
        weights = self.attention_dropout(pg.nn.softmax(scores + mask))
        return pg.einsum("bhqk,bkhw->bqhw", weights, value)

    def call(
        self,
        x: pg.Tensor,
        mask: pg.Tensor,
        slots: pg.Tensor,
        memory: Memory | None,
        training: bool = False,
    ) -> tuple[pg.Tensor, Memory]:
        queries, keys, values = pg.split(self.project(self.attention_norm(x)), 3, axis=-1)
        if memory is not None:
            keys, values = memory[0] + slots @ keys, memory[1] + slots @ values
        query, key, value = (
            pg.reshape(part, [*part.shape[:2], self.heads, -1]) for part in (queries, keys, values)
        )
        attended = self.attend(query, key, value, mask, training)
        x = x + self.dropout(self.mix(pg.reshape(attended, x.shape)))
        hidden = pg.nn.gelu(self.widen(self.network_norm(x)), approximate=True)
        return x + self.dropout(self.narrow(hidden)), (keys, values)


class GPT2(pg.keras.Model):
    """Maps token ids of shape (batch, length) to the logits of each next token."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.tokens = embedding(config["vocab_size"], config)
        self.places = embedding(config["n_positions"], config)
        self.dropout = pg.layers.Dropout(config.get("embd_pdrop", 0.1))
        self.blocks = [Block(config) for _ in range(config["n_layer"])]
        self.norm = layer_norm(config)

    def named_variables(self) -> dict[str, pg.Variable]:
        """The variables by their names in a weights file."""
        layers: dict[str, Any] = {"wte": self.tokens, "wpe": self.places, "ln_f": self.norm}
        for index, block in enumerate(self.blocks):
            layers |= {
                f"h.{index}.ln_1": block.attention_norm,
                f"h.{index}.attn.c_attn": block.project,
                f"h.{index}.attn.c_proj": block.mix,
                f"h.{index}.ln_2": block.network_norm,
                f"h.{index}.mlp.c_fc": block.widen,
                f"h.{index}.mlp.c_proj": block.narrow,
            }
        return {
            f"{name}.{part}": variable
            for name, layer in layers.items()
            for part, variable in zip(("weight", "bias"), layer.variables, strict=False)
        }

    def features(
        self, ids: pg.Tensor, start: Any = 0, memories: Sequence[Memory] = ()
    ) -> tuple[pg.Tensor, list[Memory]]:
        """The last layer's output for tokens from position `start` on, and the new memories.

        Memories have room for the whole text from the outset, so that their shapes never change.
        """
        positions = pg.range(ids.shape[1]) + start
        seen = pg.range(memories[0][0].shape[1] if memories else ids.shape[1])
        mask = pg.where(seen <= positions[:, None], 0.0, -math.inf)
        slots = pg.cast(seen[:, None] == positions, pg.float32)
        x, updated = self.dropout(self.tokens(ids) + self.places(positions)), []
        for index, block in enumerate(self.blocks):
            x, memory = block(x, mask, slots, memories[index] if memories else None)
            updated.append(memory)
        return self.norm(x), updated

    def logits(self, features: pg.Tensor) -> pg.Tensor:
        return pg.matmul(features, self.tokens.embeddings, transpose_b=True)

    def call(self, ids: pg.Tensor) -> pg.Tensor:
        return self.logits(self.features(ids)[0])

    def loss(self, ids: pg.Tensor, training: bool = False) -> pg.Tensor:
        """The mean cross-entropy of each token but the first, given those before it."""
        logits = self(ids[:, :-1], training=training)
        return pg.reduce_mean(pg.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], logits))


def find(source: str) -> Path:
    """The folder of a model's files: `source` itself, or a download from Hugging Face."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        try:
            folder = Path(snapshot_download(source, allow_patterns=list(FILES)))
        except Exception as error:  # Its errors, and its HTTP client's, share no base class.
            raise InputError(
                f"{source!r} is no folder, and Hugging Face did not supply it: {error}"
            ) from error
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise InputError(f"{source} lacks {' and '.join(missing)}.")
    return folder


def read_config(path: Path) -> Config:
    try:
        config = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is no JSON object: {error}") from error
    for key, value in FIXED.items():
        if config.get(key, value) != value:
            raise InputError(
                f"{path} has {key} = {config[key]!r}, and only {value!r} is supported."
            )
    if wrong := [key for key in SIZES if type(config.get(key)) is not int or config[key] < 1]:
        raise InputError(f"{path} needs a positive integer for {' and '.join(wrong)}.")
    if config["n_embd"] % config["n_head"]:
        raise InputError(f"{path}: n_embd must be a multiple of n_head.")
    return config


def load(folder: Path) -> GPT2:
    """The model in `folder`, on the active device."""
    model, path = GPT2(read_config(folder / CONFIG)), folder / WEIGHTS
    try:
        with safe_open(path, "numpy") as file:
            keys = file.keys()
        stored = {key.removeprefix("transformer."): key for key in keys}
        if f"h.{len(model.blocks)}.ln_1.weight" in stored:
            raise InputError(f"{path} has more than the {len(model.blocks)} layers of {CONFIG}.")
        for name, variable in model.named_variables().items():
            if name not in stored:
                raise InputError(f"{path} has no tensor {name}, which {CONFIG} calls for.")
            # Opened for each tensor, so that the file's pages never add up in memory.
            with safe_open(path, "numpy") as file:
                value = file.get_tensor(stored[name])
            if value.shape != variable.shape:
                raise InputError(
                    f"{name} in {path} is {value.shape}, and {CONFIG} calls for {variable.shape}."
                )
            variable.assign(value.astype(np.float32, copy=False))
    except (SafetensorError, TypeError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    return model


def load_tokenizer(folder: Path) -> Any:
    try:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        # From tokenizers 1.0 on, only a compiled tokenizer encodes.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # It raises nothing narrower.
        raise InputError(f"{folder / TOKENIZER} cannot be read: {error}") from error


def save(model: GPT2, source: Path, folder: Path) -> None:
    """Write the model as `load` and transformers read it."""
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {name: variable.numpy() for name, variable in model.named_variables().items()}
    save_file({k: np.ascontiguousarray(x) for k, x in arrays.items()}, folder / WEIGHTS)
    for name in (CONFIG, TOKENIZER):
        shutil.copyfile(source / name, folder / name)


def check_room(model: GPT2, prompt: Sequence[int], count: int) -> None:
    if not prompt:
        raise InputError("The prompt is empty.")
    if len(prompt) + count > model.config["n_positions"]:
        raise InputError(
            f"A prompt of {len(prompt)} tokens and {count} more exceed the model's "
            f"{model.config['n_positions']} positions."
        )


def generate(
    model: GPT2, prompt: Sequence[int], count: int, temperature: float = 0.0, top_k: int = 40
) -> Iterator[int]:
    """Up to `count` tokens after the prompt: drawn from the likeliest, or at 0 the likeliest."""
    check_room(model, prompt, count)
    config = model.config

    @pg.function
    def step(ids: pg.Tensor, start: pg.Tensor, memories: list[Memory]) -> Any:
        features, memories = model.features(ids, start, memories)
        logits = model.logits(features[:, -1])
        if temperature:  # The largest logit after Gumbel noise is a draw from their softmax.
            least = pg.math.top_k(logits, min(top_k, config["vocab_size"])).values[:, -1:]
            noise = -pg.math.log(-pg.math.log(pg.random.uniform(logits.shape)))
            logits = pg.where(logits >= least, logits + temperature * noise, -math.inf)
        return pg.argmax(logits, -1, pg.int32)[:, None], start + ids.shape[1], memories

    empty = pg.zeros([1, len(prompt) + count, config["n_embd"]])
    state = pg.constant([list(prompt)]), pg.constant(0), [(empty, empty)] * config["n_layer"]
    for _ in range(count):
        state = step(*state)
        token = int(state[0][0, 0])
        if token == config.get("eos_token_id"):
            return
        yield token


def fine_tune(
    model: GPT2, text: Sequence[int], steps: int, batch: int, length: int, learning_rate: float
) -> Iterator[float]:
    """Train on random excerpts of `length` tokens, and yield each step's loss."""
    length = min(length, len(text), model.config["n_positions"])
    if length < 2:
        raise InputError("Training needs excerpts of at least 2 tokens.")
    variables = model.trainable_variables
    optimizer = pg.optimizers.AdamW(learning_rate, weight_decay=0.01, global_clipnorm=1.0)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])

    @pg.function
    def step(ids: pg.Tensor) -> pg.Tensor:
        with pg.GradientTape() as tape:
            loss = model.loss(ids, training=True)
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    tokens = pg.constant(np.asarray(text, np.int32))
    for _ in range(steps):
        starts = pg.random.uniform([batch, 1], 0, len(text) - length + 1, pg.int32)
        yield float(step(pg.gather(tokens, starts + pg.range(length))))


def run(args: argparse.Namespace) -> None:
    if args.save and args.save.exists() and any(args.save.iterdir()):
        raise InputError(f"{args.save} is not empty. Give --save a new folder.")
    try:
        text = args.train and args.train.read_text(encoding="utf-8")
    except UnicodeDecodeError as error:
        raise InputError(f"{args.train} is not UTF-8 text: {error}") from error
    folder = find(args.model)
    model, tokenizer = load(folder), load_tokenizer(folder)
    prompt = tokenizer.encode(args.prompt).ids
    check_room(model, prompt, args.tokens)
    pg.random.set_seed(args.seed)
    if args.train:
        ids = tokenizer.encode(text).ids
        losses = fine_tune(model, ids, args.steps, args.batch, args.length, args.learning_rate)
        for index, loss in enumerate(losses, 1):
            print(f"step {index}: loss {loss:.4f}", flush=True)
    if args.save:
        save(model, folder, args.save)
    print(tokenizer.decode([*prompt, *generate(model, prompt, args.tokens, args.temperature)]))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__.partition("\n")[0],
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    option = parser.add_argument
    option("--model", default=DEFAULT_MODEL, help="a folder, or a name on Hugging Face")
    option("--device", help="with none, cpu or PLUGRAD_DEVICE")
    option("--prompt", default="The meaning of life is", help="the text to continue")
    option("--tokens", type=int, default=40, help="the most tokens to add")
    option("--temperature", type=float, default=0.8, help="0 always takes the likeliest token")
    option("--seed", type=int, default=0, help="for sampling, excerpts and dropout")
    option("--train", type=Path, metavar="FILE", help="first fine-tune on this text")
    option("--steps", type=int, default=20, help="of fine-tuning")
    option("--batch", type=int, default=4, help="excerpts in a step")
    option("--length", type=int, default=128, help="the most tokens in an excerpt")
    option("--learning-rate", type=float, default=5e-5, help="of AdamW")
    option("--save", type=Path, metavar="FOLDER", help="write the model to this new folder")
    args = parser.parse_args(argv)
    for name in ("tokens", "temperature", "steps", "learning_rate", "batch"):
        least = int(name == "batch")
        if not least <= getattr(args, name) < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be {least} or more")
    try:
        with pg.device(args.device):
            run(args)
    except (InputError, OSError, pg.errors.PlugradError) as error:
        raise SystemExit(str(error)) from error


if __name__ == "__main__":
    main()
