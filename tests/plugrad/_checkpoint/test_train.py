import copy
import dataclasses
import functools
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import plugrad as pg
from plugrad.errors import InvalidArgumentError
from plugrad.layers import Dense
from plugrad.train import Checkpoint
from support.reference_device import refdevice  # noqa: F401

X = np.arange(6, dtype="f").reshape(2, 3) / 5


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def network(units=4):
    return pg.Sequential([Dense(units, "tanh"), Dense(1)])


def step(model, optimizer):
    with pg.GradientTape() as tape:
        loss = pg.reduce_sum(model(X) ** 2)
    weights = model.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


def trained(path, model=None):
    model, optimizer = model or network(), pg.optimizers.Adam(0.1)
    step(model, optimizer)
    Checkpoint(model=model, optimizer=optimizer).write(path)
    return model, optimizer


def assert_go_on_alike(first, second):
    for pair in (first, second):
        step(*pair)
    for a, b in zip(first[0].get_weights(), second[0].get_weights(), strict=True):
        assert_array_equal(a, b)


def keys(path):
    return sorted(safetensors.numpy.load_file(path))


class Tied(pg.keras.Model):
    """It makes a layer and a nameless weight in `build`, and shares and refers back."""

    def __init__(self):
        super().__init__()
        self.first = self.again = Dense(3)
        self.first.owner = self
        self.blocks = []

    def build(self, shape):
        self.blocks.append(Dense(3))
        self.add_weight((3,), "ones")
        self.first.build(shape)
        self.kernel = self.first.kernel

    def call(self, x):
        return self.blocks[0](self.again(x)) @ self.kernel * self._weights[0]


@pytest.mark.parametrize("dtype", pg.extend.dtypes.EVERY_DTYPE, ids=str)
def test_every_dtype_and_shape_comes_back_exactly(path, dtype):
    def variables(start):
        numbers = np.arange(start, start + 6).reshape(2, 3) * (1 - 2j if dtype.is_complex else 1)
        array = (numbers.astype(str) if dtype is pg.string else numbers).astype(dtype.dtype)
        whole = pg.constant(array, dtype)
        return [pg.Variable(each) for each in (pg.transpose(whole), whole[0, 0], whole[:0])]

    saved, loaded = variables(0), variables(5)
    assert Checkpoint(v=saved).write(path) == str(path)
    Checkpoint(v=loaded).read(path)
    assert [v.numpy().tolist() for v in loaded[::2]] == [v.numpy().tolist() for v in saved[::2]]
    assert loaded[1].numpy() == saved[1].numpy()
    for before, after in zip(saved, pickle.loads(pickle.dumps(saved)), strict=True):
        assert (after.dtype, np.array(after).tolist()) == (dtype, np.array(before).tolist())
    with safetensors.safe_open(path, "np") as file:
        version = file.metadata()["plugrad_checkpoint_version"]
    assert version == ("1" if dtype in pg.extend.ALL_DTYPES else "2")


def test_any_reader_finds_the_parts_of_complex_numbers_along_a_last_axis(path):
    Checkpoint(z=pg.Variable([1 + 2j, 3j])).write(path)
    assert safetensors.numpy.load_file(path)["z"].tolist() == [[1, 2], [0, 3]]
    with pytest.raises(InvalidArgumentError, match="complex128 of shape"):
        Checkpoint(z=pg.Variable(np.zeros((2, 2)))).read(path)


@pytest.mark.parametrize("make", [network, Tied])
@pytest.mark.parametrize("built", [False, True])
def test_training_goes_on_alike_whether_or_not_the_objects_are_built(path, make, built):
    model, optimizer = make(), pg.optimizers.Adam()
    if built:
        step(model, optimizer)
    original = trained(path, make())
    Checkpoint(model=model, optimizer=optimizer).read(path)
    assert_go_on_alike(original, (model, optimizer))


@pytest.mark.parametrize("make", [network, Tied])
def test_values_that_wait_for_a_build_survive_a_copy_and_another_write(path, make):
    original, waiting = trained(path, make()), (make(), pg.optimizers.Adam())
    Checkpoint(model=waiting[0], optimizer=waiting[1]).read(path)
    Checkpoint(renamed=copy.deepcopy(waiting)).write(path)
    last = make(), pg.optimizers.Adam()
    Checkpoint(renamed=last).read(path)
    assert_go_on_alike(original, last)


def test_a_half_built_model_is_written_whole(path):
    trained(path)
    before, model = safetensors.numpy.load_file(path), network()
    checkpoint = Checkpoint(model=model, optimizer=pg.optimizers.Adam())
    checkpoint.read(path)
    model.layers[0](X)
    checkpoint.write(path)
    np.testing.assert_equal(safetensors.numpy.load_file(path), before)


def test_a_file_loads_on_another_device(path, refdevice):  # noqa: F811
    original, model, optimizer = trained(path)[0], network(), pg.optimizers.Adam()
    Checkpoint(model=model, optimizer=optimizer).read(path)
    model(pg.constant(X).to(refdevice))
    assert {each.device for each in model.variables + optimizer.variables[2:]} == {refdevice}
    Checkpoint(model=model).write(path)
    assert_array_equal(
        safetensors.numpy.load_file(path)["model/layers/1/bias"], original.weights[3]
    )


def test_going_back_to_before_the_first_step_clears_the_slots(path):
    model, optimizer = network(), pg.optimizers.Adam()
    model(X)
    fresh = copy.deepcopy((model, optimizer))
    checkpoint = Checkpoint(model=model, optimizer=optimizer)
    checkpoint.write(path)
    step(model, optimizer)
    checkpoint.read(path)
    assert_go_on_alike(fresh, (model, optimizer))


def test_odd_keys_stay_apart_and_a_tied_variable_is_stored_once(path):
    def objects(start):
        a, b, c, d, e = (pg.Variable(start + n) for n in range(5))
        return {"a/b": a, "a": {"b": b, "tied": a}, "@é%": c, (1, "x"): d, "__metadata__": e}

    Checkpoint(o=objects(0)).write(path)
    assert keys(path) == ["o/%40%C3%A9%25", "o/%5F_metadata__", "o/1%2Cx", "o/a%2Fb", "o/a/b"]
    Checkpoint(o=(loaded := objects(9))).read(path)
    assert (loaded["a/b"], loaded["a"]["b"], loaded["@é%"]) == (0, 1, 2)


def test_a_mismatch_lists_names_and_shapes_and_changes_nothing(path):
    Checkpoint(**{name: pg.Variable([1.0]) for name in ("same", "shape", "dtype", "gone")}).write(
        path
    )
    values = {"same": [0.0], "shape": [0.0, 0.0], "dtype": [0], "new": 0.0}
    checkpoint = Checkpoint(**{name: pg.Variable(value) for name, value in values.items()})
    with pytest.raises(InvalidArgumentError) as caught:
        checkpoint.read(path)
    assert str(caught.value).splitlines()[1:-1] == [
        "  dtype is float32 of shape (1,) in the file, and int32 of shape (1,) here",
        "  shape is float32 of shape (1,) in the file, and float32 of shape (2,) here",
        "  new is not in the file; here it is float32 of shape ()",
        "  gone is only in the file, as float32 of shape (1,)",
    ]
    assert checkpoint.same == 0


def test_other_ties_optimizers_and_layer_counts_are_refused_at_once(path):
    a, b = pg.Variable(1), pg.Variable(2)
    for written, read in [([a, a], [a, b]), ([a, b], [a, a])]:
        with pytest.raises(InvalidArgumentError, match="tied"):
            Checkpoint(v=read).read(Checkpoint(v=written).write(path))
    trained(path)
    with pytest.raises(InvalidArgumentError, match=r"slots \['momentum', 'velocity'\]"):
        Checkpoint(model=network(), optimizer=pg.optimizers.SGD()).read(path)
    with pytest.raises(InvalidArgumentError, match="layers/1/kernel is only in the file"):
        Checkpoint(model=pg.Sequential([Dense(4)])).read(path)


def test_a_mismatch_found_at_the_build_leaves_the_layer_unbuilt_and_waiting(path):
    original, model = trained(path)[0], network()
    Checkpoint(model=model).read(path)
    for _ in range(2):
        with pytest.raises(InvalidArgumentError, match=r"0/kernel .*\(3, 4\) .*\(2, 4\) here"):
            model(X[:, :2])
    assert model.variables == []
    assert_array_equal(model(X), original(X))


def test_a_layer_that_the_file_lacks_is_refused_unless_it_was_unbuilt_then(path):
    trained(path)
    longer = pg.Sequential([*network().layers, Dense(2)])
    Checkpoint(model=longer).read(path)
    with pytest.raises(InvalidArgumentError, match="layers/2/kernel is not in the file"):
        longer(X)
    Checkpoint(model=Dense(2), step=(count := pg.Variable(0))).write(path)
    Checkpoint(model=longer.layers[2], step=count).read(path)
    assert longer(X).shape == (2, 2)


def test_only_optimizers_may_be_left_out_unless_the_read_is_partial(path):
    Checkpoint(a=pg.Variable(1), b=pg.Variable(2), optimizer=pg.optimizers.SGD()).write(path)
    checkpoint = Checkpoint(a=pg.Variable(0))
    with pytest.raises(InvalidArgumentError, match="leave out b, pass partial=True"):
        checkpoint.read(path)
    checkpoint.read(path, partial=True)
    assert checkpoint.a == 1


def rewritten(path, version="1", extra=(), **index):
    with safetensors.safe_open(path, "np") as file:
        changed = json.loads(file.metadata()["plugrad_checkpoint_index"]) | index
    metadata = {
        "plugrad_checkpoint_version": version,
        "plugrad_checkpoint_index": json.dumps(changed),
    }
    return safetensors.numpy.save(safetensors.numpy.load_file(path) | dict(extra), metadata)


@pytest.mark.parametrize(
    ("words", "spoil"),
    [
        ("truncated", lambda path: path.read_bytes()[:-1]),
        ("truncated", lambda path: path.read_bytes()[:40]),
        ("truncated", lambda path: b""),
        ("no safetensors file", lambda path: b"some other kind of file"),
        ("no plugrad checkpoint", lambda path: safetensors.numpy.save({"a": X})),
        ("version 3.*Update", lambda path: rewritten(path, "3")),
        ("damaged", lambda path: rewritten(path, aliases=3)),
        ("damaged", lambda path: rewritten(path, random={"streams": [[1]]})),
        ("damaged", lambda path: rewritten(path, "2", {"a": X}, complex=["a"])),
        ("damaged", lambda path: rewritten(path, "2", complex=["absent"])),
        ("not fit", lambda p: rewritten(p, extra={"optimizer/@momentum/model/layers/0/bias": X})),
    ],
)
def test_a_bad_file_is_refused_before_anything_changes(path, words, spoil):
    model, optimizer = trained(path)
    step(model, optimizer)
    before = copy.deepcopy((model, optimizer))
    path.write_bytes(spoil(path))
    with pytest.raises(InvalidArgumentError, match=words):
        Checkpoint(model=model, optimizer=optimizer).read(path)
    assert_go_on_alike(before, (model, optimizer))


@pytest.mark.parametrize(
    ("words", "use"),
    [
        (r"step\[0\], of type int", lambda path: Checkpoint(step=[3])),
        ("is a method", lambda path: Checkpoint(read=pg.Variable(1))),
        ("names a folder", lambda path: Checkpoint().write(path.parent)),
        ("no checkpoint at", lambda path: Checkpoint().read(path)),
        ("another process", lambda path: Checkpoint(d={object(): pg.Variable(1)}).write(path)),
        ("like another", lambda p: Checkpoint(d=dict.fromkeys([1, "1"], pg.Variable(1))).write(p)),
    ],
)
def test_bad_use_is_refused(path, words, use):
    with pytest.raises(pg.errors.PlugradError, match=words):
        use(path)


def test_slots_that_cannot_be_saved_get_a_warning(path):
    with pytest.warns(pg.errors.PlugradWarning, match="kernel.* is not saved"):
        Checkpoint(optimizer=trained(path)[1]).write(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left")

    trained(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        trained(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_write_leaves_alone_another_that_is_under_way(path, monkeypatch):
    def meanwhile(descriptor):
        monkeypatch.undo()
        Checkpoint(v=pg.Variable(1)).write(path)

    monkeypatch.setattr(os, "fsync", meanwhile)
    Checkpoint(v=pg.Variable(2)).write(path)
    assert safetensors.numpy.load_file(path) == {"v": 2}


def test_only_a_checkpoint_of_training_moves_the_random_streams(path):
    trained(path)
    expected = pg.random.normal([2])
    Checkpoint(model=network()).read(path)
    assert (pg.random.normal([2]) != expected).numpy().all()
    Checkpoint(model=(model := network()), optimizer=pg.optimizers.Adam()).read(path)
    model(X)
    assert_array_equal(pg.random.normal([2]), expected)


@pytest.mark.parametrize("saved", ["dataset", "iterator"])
def test_a_dataset_or_its_iterator_goes_on_in_the_same_order(path, saved):
    def pipeline():
        dataset = pg.data.Dataset.from_tensor_slices(np.arange(9)).shuffle(9).repeat(2).shuffle(3)
        return {"dataset": dataset, "iterator": iter(dataset)}

    first, second = pipeline(), pipeline()
    first["iterator"] = iter(first["dataset"])
    next(first["iterator"])
    Checkpoint(data=second[saved]).read(Checkpoint(data=first[saved]).write(path))
    for name in (saved, "dataset"):
        assert list(map(int, first[name])) == list(map(int, second[name]))


def version_1_objects():
    rows = pg.data.Dataset.from_tensor_slices(np.arange(5)).shuffle(5, seed=1)
    return Checkpoint(
        model=pg.Sequential([Tied(), Dense(1)]),
        optimizer=pg.optimizers.Adam(0.25),
        iterator=iter(rows),
        spare=Dense(1),
        others={"a/b": pg.Variable(pg.zeros([2], pg.bfloat16)), "text": pg.Variable([""])},
    )


def test_a_file_of_version_1_still_loads(path):
    """Never write this file anew: it stands for those that users have."""
    source = Path(__file__).with_name("checkpoint-version-1.safetensors")
    checkpoint = version_1_objects()
    checkpoint.read(source)
    stored = safetensors.numpy.load_file(source)  # Only now does NumPy know bfloat16.
    checkpoint.model(X)
    assert_array_equal(checkpoint.model.layers[0].first.kernel, stored["model/layers/0/kernel"])
    assert (
        checkpoint.others["a/b"].numpy().tolist() == [1.5, -2] and checkpoint.others["text"] == "é"
    )
    assert checkpoint.optimizer.iterations == 1
    checkpoint.write(path)
    np.testing.assert_equal(safetensors.numpy.load_file(path), stored)
    assert len(list(checkpoint.iterator)) == 4


TRAINING = """
import os, signal, sys
import numpy as np
import plugrad as pg

path, seed, fatal_step = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
pg.random.set_seed(seed)
data = np.random.default_rng(0).normal(size=(20, 4)).astype("f")
dataset = pg.data.Dataset.from_tensor_slices((data[:, :3], data[:, 3:])).shuffle(20).batch(4)
batches = iter(dataset.map(lambda x, y: (x + pg.random.normal([3], stddev=0.1), y)).repeat(3))
layers = [pg.layers.Dense(8, "tanh"), lambda x: pg.nn.dropout(x, 0.5), pg.layers.Dense(1)]
model, optimizer = pg.Sequential(layers), pg.optimizers.Adam(0.05)
checkpoint = pg.train.Checkpoint(model=model, optimizer=optimizer, batches=batches)
if os.path.exists(path):
    checkpoint.read(path)
print(int(optimizer.iterations))

def die(descriptor):
    os.ftruncate(descriptor, 300)
    os.kill(os.getpid(), signal.SIGKILL)

for x, y in batches:
    with pg.GradientTape() as tape:
        loss = pg.reduce_mean((model(x) - y) ** 2)
    weights = model.trainable_variables
    if optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights)) == fatal_step:
        os.fsync = die
    checkpoint.write(path)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_run_killed_during_a_write_resumes_to_the_weights_of_an_unbroken_one(tmp_path):
    def run(name, seed, fatal_step=-1):
        command = [sys.executable, "-c", TRAINING, tmp_path / name, str(seed), str(fatal_step)]
        return subprocess.run(command, stdout=subprocess.PIPE, timeout=120, check=False)

    assert run("unbroken", 1).returncode == 0
    assert run("broken", 1, fatal_step=8).returncode == -signal.SIGKILL
    assert len(os.listdir(tmp_path)) == 3
    resumed = run("broken", 2)  # Another seed shows that all of the state comes from the file.
    assert (resumed.returncode, int(resumed.stdout)) == (0, 7)
    assert sorted(os.listdir(tmp_path)) == ["broken", "unbroken"]
    np.testing.assert_equal(*(safetensors.numpy.load_file(each) for each in tmp_path.iterdir()))


def test_a_function_builds_a_layer_with_the_values_that_wait_for_it(path):
    original, model = trained(path)[0], network()
    Checkpoint(model=model).read(path)
    forward = pg.function(lambda x: model(x))
    for _ in range(3):
        np.testing.assert_allclose(forward(pg.constant(X)), original(X), atol=1e-6)


def test_reading_leaves_the_order_of_an_optimizer_s_variables_to_its_build(path):
    a, b, optimizer = pg.Variable(0.0), pg.Variable(0.0), pg.optimizers.SGD(1.0, momentum=0.5)
    optimizer.build([b, a])
    Checkpoint(a=a, b=b, optimizer=optimizer).write(path)
    resumed = pg.optimizers.SGD(1.0, momentum=0.5)
    Checkpoint(a=a, b=b, optimizer=resumed).read(path)
    resumed.build([b, a])
    resumed.apply([2.0, 1.0])
    assert (a, b) == (-1, -2)


@pytest.mark.parametrize(
    "wrap",
    [
        pg.recompute_grad,
        pg.function,
        lambda layer: pg.function(pg.recompute_grad(layer.__call__)),
        lambda layer: functools.partial(layer, training=True),
    ],
)
def test_a_wrapped_layer_is_trained_copied_and_saved_like_a_bare_one(path, wrap):
    def wrapped():
        return pg.Sequential([wrap(layer) for layer in network().layers])

    original, model, optimizer = trained(path), wrapped(), pg.optimizers.Adam()
    bare = keys(path)
    Checkpoint(model=model, optimizer=optimizer).read(path)
    assert_go_on_alike(original, (model, optimizer))
    twin = copy.deepcopy(model)
    assert len({id(each) for each in twin.variables + model.variables}) == 8
    trained(path, wrapped())
    assert keys(path) == bare


@dataclasses.dataclass(slots=True)
class Parts:
    layer: object
    width: int = 3


@pytest.mark.parametrize("holder", [Parts, SimpleNamespace])
def test_a_layer_in_a_dataclass_or_a_namespace_is_listed_and_saved(path, holder):
    first, second = pg.Module(), pg.Module()
    first.parts, second.parts = holder(layer=Dense(2)), holder(layer=Dense(2))
    expected = first.parts.layer(X)
    Checkpoint(m=second).read(Checkpoint(m=first).write(path))
    assert len(first.trainable_variables) == 2
    assert keys(path) == ["m/parts/layer/bias", "m/parts/layer/kernel"]
    assert_array_equal(second.parts.layer(X), expected)


def test_a_layer_that_only_a_set_holds_is_listed_and_cannot_be_written(path):
    module, layer = pg.Module(), Dense(2)
    layer(X)
    module.groups = {"a": {(1, layer)}}
    assert len(module.variables) == 2
    with pytest.raises(InvalidArgumentError, match=r"set m/groups/a holds .* Dense"):
        Checkpoint(m=module).write(path)
    module.layer = layer
    Checkpoint(m=module).write(path)
    assert keys(path) == ["m/layer/bias", "m/layer/kernel"]


def test_an_unbuilt_layer_that_is_tied_only_here_is_refused(path):
    trained(path, pg.Sequential([Dense(3), Dense(3)]))
    with pytest.raises(InvalidArgumentError, match="layers/0 and model/layers/1 are tied here"):
        Checkpoint(model=pg.Sequential([Dense(3)] * 2)).read(path)


def test_an_optimizer_is_not_read_without_the_variables_of_its_slots(path):
    a, b, optimizer = pg.Variable(0.0), pg.Variable(0.0), pg.optimizers.Adam()
    optimizer.apply_gradients([(1.0, a), (1.0, b)])
    Checkpoint(a=a, b=b, o=optimizer).write(path)
    fresh = pg.optimizers.Adam()
    with pytest.raises(InvalidArgumentError, match="Add a, b to the Checkpoint"):
        Checkpoint(o=fresh).read(path, partial=True)
    assert fresh.iterations == 0
    with pytest.warns(pg.errors.PlugradWarning, match="Add b to the Checkpoint"):
        Checkpoint(a=a, o=fresh).read(path, partial=True)
    assert len(fresh.variables) == 4


def test_a_list_of_optimizers_may_be_left_out(path):
    model, optimizer = trained(path)
    Checkpoint(model=model, optimizers=[optimizer, pg.optimizers.SGD()]).write(path)
    Checkpoint(model=(fresh := network())).read(path)
    assert_array_equal(fresh(X), model(X))


def test_an_unbuilt_model_neither_reads_nothing_nor_writes_nothing(path):
    trained(path)
    before, checkpoint = path.read_bytes(), Checkpoint(net=network())
    with pytest.raises(InvalidArgumentError, match=r"(?s)net is not in.*holds: model, optimizer"):
        checkpoint.read(path, partial=True)
    with pytest.raises(pg.errors.FailedPreconditionError, match="nothing to save"):
        checkpoint.write(path)
    assert path.read_bytes() == before


def test_an_iterator_resumes_only_where_its_place_means_the_same(path):
    def batches(rows=20, shards=2, index=0, size=2, epochs=2):
        dataset = pg.data.Dataset.from_tensor_slices(np.arange(rows)).shard(shards, index)
        return iter(dataset.batch(size).repeat(epochs).prefetch(pg.data.AUTOTUNE))

    first = batches()
    for _ in range(6):
        next(first)
    Checkpoint(data=first).write(path)
    for change in ({"rows": 22}, {"shards": 1}, {"size": 4}, {"epochs": 1}):
        with pytest.raises(InvalidArgumentError, match=r"runs through rows\(20\)|only 5 here"):
            Checkpoint(data=batches(**change)).read(path)
    Checkpoint(data=(longer := batches(index=1, epochs=3))).read(path)
    assert next(longer).numpy().tolist() == [5, 7] and len(list(longer)) == 8


def test_save_and_restore_point_to_write_and_read():
    for name, instead in [("save", "write"), ("restore", "read")]:
        with pytest.raises(AttributeError, match=f"Use {instead}"):
            getattr(Checkpoint(), name)


@pytest.mark.parametrize("is_written_again", [False, True])
def test_reading_weights_keeps_the_slots_that_wait_for_a_build(path, tmp_path, is_written_again):
    built, best = trained(path), tmp_path / "best.safetensors"
    trained(best)
    Checkpoint(model=built[0]).read(best)
    model, optimizer = network(), pg.optimizers.Adam()
    Checkpoint(model=model, optimizer=optimizer).read(path)
    Checkpoint(model=model).read(best)
    if is_written_again:
        Checkpoint(model=model, optimizer=optimizer).write(path)
        model, optimizer = network(), pg.optimizers.Adam()
        Checkpoint(model=model, optimizer=optimizer).read(path)
    assert_go_on_alike(built, (model, optimizer))


def test_a_tilde_stands_for_the_home_folder(tmp_path, monkeypatch):
    from plugrad_devices import build_cache

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PLUGRAD_CACHE_DIR", "~/built")
    checkpoint = pg.train.Checkpoint(v=pg.Variable(1.0))
    assert checkpoint.write("~/run") == str(tmp_path / "run")
    checkpoint.read("~/run")
    assert build_cache.directory() == tmp_path / "built"


def test_strings_that_no_reader_would_take_are_refused_before_writing(tmp_path):
    text = pg.Variable("short")
    path = pg.train.Checkpoint(text=text).write(tmp_path / "run")
    text.assign(b"x" * 76_000_000)
    with pytest.raises(pg.errors.InvalidArgumentError, match="header"):
        pg.train.Checkpoint(text=text).write(path)
    pg.train.Checkpoint(text=text).read(path)
    assert text.numpy() == b"short"


def test_a_file_that_was_written_with_too_large_a_header_opens(tmp_path):
    v, path = pg.Variable(3.0), tmp_path / "run"
    pg.train.Checkpoint(v=v).write(path)
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end] + b" " * 100_000_000
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])
    pg.train.Checkpoint(v=v.assign(0)).read(path)
    assert v == 3
