"""The convolutional network, and GPT-2 on a tiny random model."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import softmax

import plugrad as pg
from support.requirements import need

EXAMPLES = Path(__file__).parents[1] / "examples"
DEVICES = ["cpu", pytest.param("opencl:0", marks=pytest.mark.slow)]
WORDS = ["a", "b", "c", "d", "e", "f", "g"]
CONFIG = {"vocab_size": 7, "n_positions": 12, "n_embd": 8, "n_head": 2, "n_layer": 2}
BLOCK = {"attn.c_attn": (8, 24), "attn.c_proj": (8, 8), "mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}


@pytest.fixture(scope="module")
def gpt2():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "gpt2.py")))


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    need(request.param == "cpu" or request.param in pg.devices(), request.param)
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    return request.param


@pytest.fixture
def folder(tmp_path):
    layers = {"ln_f": (8,)}
    for i in range(2):
        layers |= {f"h.{i}.{k}": v for k, v in {**BLOCK, "ln_1": (8,), "ln_2": (8,)}.items()}
    shapes = {"wte.weight": (7, 8), "wpe.weight": (12, 8)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng, folder = np.random.default_rng(0), tmp_path / "model"
    weights = {f"transformer.{k}": rng.normal(0, 0.5, v).astype("f4") for k, v in shapes.items()}
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def logits_in_numpy(folder, ids):
    stored = load_file(folder / "model.safetensors")
    w = {name.removeprefix("transformer."): x.astype(float) for name, x in stored.items()}

    def affine(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids] + w["wpe.weight"][: len(ids)]
    future = np.triu(np.full((len(ids), len(ids)), -np.inf), 1)
    for h in ("h.0", "h.1"):
        parts = np.split(affine(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x)), 6, axis=1)
        heads = [softmax(q @ k.T / 2 + future, 1) @ v for q, k, v in (parts[::2], parts[1::2])]
        x = x + affine(f"{h}.attn.c_proj", np.hstack(heads))
        u = affine(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))
        u = u / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3)))
        x = x + affine(f"{h}.mlp.c_proj", u)
    return norm("ln_f", x) @ w["wte.weight"].T


def test_the_convolutional_network_reaches_97_percent(device):
    assert runpy.run_path(str(EXAMPLES / "train_convnet.py"))["train"](device) >= 0.97


def test_gpt2_computes_and_generates_as_numpy_does(gpt2, folder, device):
    ids = [3, 1, 4]
    for _ in range(9):
        ids.append(int(logits_in_numpy(folder, ids)[-1].argmax()))
    with pg.device(device):
        model = gpt2.load(folder)
        np.testing.assert_allclose(model([ids])[0], logits_in_numpy(folder, ids), atol=1e-4)
        assert list(gpt2.generate(model, ids[:3], 9)) == ids[3:]
        assert list(gpt2.generate(model, ids[:3], 9, temperature=50.0, top_k=1)) == ids[3:]
        assert list(gpt2.generate(model, ids[:3], 9, temperature=50.0)) != ids[3:]


def test_gpt2_attends_alike_while_it_trains_but_for_the_dropout(gpt2, folder):
    ids = [3, 1, 4, 1, 5]
    for rate, alike in ((1e-9, True), (0.5, False)):
        rates = {"attn_pdrop": rate, "resid_pdrop": 0, "embd_pdrop": 0}
        (folder / "config.json").write_text(json.dumps(CONFIG | rates))
        pg.random.set_seed(0)
        logits = gpt2.load(folder)([ids], training=True)[0]
        assert np.allclose(logits, logits_in_numpy(folder, ids), atol=1e-4) == alike


@pytest.mark.slow
def test_gpt2_learns_a_text_and_saves_what_it_learnt(gpt2, folder, device, tmp_path, capsys):
    text, tuned = tmp_path / "text.txt", str(tmp_path / "tuned")
    text.write_text(" ".join(WORDS * 9))
    common = ["--device", device, "--prompt", "c d", "--tokens", "7", "--temperature", "0"]
    training = ["--train", str(text), "--steps", "250", "--learning-rate", "0.02", "--save", tuned]
    for arguments in (["--model", str(folder), *training], ["--model", tuned]):
        gpt2.main([*common, *arguments])
        assert capsys.readouterr().out.splitlines()[-1].replace(" ", "") == "cdefgabcd"


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({"tokenizer.json": None}, [], "lacks tokenizer.json"),
        ({"tokenizer.json": "{"}, [], "tokenizer.json cannot be read"),
        ({"model.safetensors": "cut short"}, [], "model.safetensors cannot be read"),
        ({"config.json": "[1]"}, [], "no JSON object"),
        ({"config.json": {"model_type": "bert"}}, [], "only 'gpt2'"),
        ({"config.json": {"n_head": "2"}}, [], "integer for n_head"),
        ({"config.json": {"n_layer": 3}}, [], "no tensor h.2"),
        ({"config.json": {"n_layer": 1}}, [], "more than the 1 layers"),
        ({"config.json": {"vocab_size": 9}}, [], r"\(7, 8\).*\(9, 8\)"),
        ({}, ["--prompt", ""], "empty"),
        ({}, ["--tokens", "12"], "12 positions"),
        ({}, ["--train", "absent.txt"], "absent.txt"),
        ({}, ["--save", "."], "not empty"),
        ({}, ["--device", "abacus"], "abacus"),
    ],
)
def test_gpt2_says_what_is_wrong_with_its_input(
    gpt2, folder, monkeypatch, files, arguments, message
):
    monkeypatch.chdir(folder)
    for name, content in files.items():
        (folder / name).unlink()
        if content is not None:
            text = content if isinstance(content, str) else json.dumps(CONFIG | content)
            (folder / name).write_text(text)
    with pytest.raises(SystemExit, match=message):
        gpt2.main(["--model", ".", "--prompt", "a", "--tokens", "1", *arguments])


@pytest.mark.slow
def test_distilgpt2_continues_a_prompt_as_transformers_does(tmp_path):
    arguments = ["--prompt", "The meaning of life is", "--tokens", "8", "--temperature", "0"]
    result = subprocess.run(
        [sys.executable, EXAMPLES / "gpt2.py", *arguments],
        env={**os.environ, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    need("did not supply it" not in result.stderr, "distilgpt2 from Hugging Face")
    assert result.stdout == "The meaning of life is to be understood as a whole, and\n", (
        result.stderr
    )
