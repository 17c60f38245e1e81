"""Where tensors live and ops run, shown with a second device."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.errors import DeviceError, FallbackWarning
from plugrad.extend import ALL_DTYPES, Device, Plugin, numpy_op
from plugrad_core.host import placement
from support.toy_device import Toy


@pytest.fixture
def toy(register):
    return register(Toy([pg.bool, pg.int32, pg.float32]))


@pytest.mark.parametrize(
    ("name", "found"),
    [("/CPU:0", "cpu"), ("/device:CPU:0", "cpu"), ("toy", "toy:0"), ("toy:1", "toy:1")],
)
def test_device_names(toy, name, found):
    with pg.device(name):
        assert pg.sin(1.0).device == found


def test_a_device_goes_by_its_own_number_and_no_two_share_one(register):
    def numbered(backend, *numbers):
        members = {"dtypes": ALL_DTYPES, "upload": None, "download": None}
        kinds = [type("Made", (Device,), {**members, "name": f"{backend}:{n}"}) for n in numbers]
        register(Plugin()).add_backend(backend, lambda: [kind() for kind in kinds])

    numbered("gaps", 1, 2)
    numbered("twins", 0, 0)
    assert [placement.find_device(name).name for name in ("gaps", "gaps:1")] == ["gaps:1"] * 2
    with pytest.raises(ValueError, match="gaps:1, gaps:2"):
        placement.find_device("gaps:0")
    with pytest.raises(DeviceError, match="same number"):
        placement.find_device("twins")


@pytest.mark.parametrize("name", ["tpu", "toy:2", "cpu:1", ""])
def test_an_unknown_device_is_refused(toy, name):
    with pytest.raises(ValueError, match="plugrad devices"), pg.device(name):
        pass


def test_a_backend_that_fails_is_unavailable_and_the_others_work(register):
    register(Plugin()).add_backend("sick", lambda: 1 / 0)
    with pytest.raises(DeviceError, match="unavailable: ZeroDivisionError"):
        pg.ones(1).to("sick")
    assert pg.devices()[0] == "cpu"


def test_outside_a_block_ops_run_where_their_tensors_are(toy):
    x = pg.ones(2).to("toy:1")
    assert (x * 2 + np.ones(2) + [1, 2]).device == "toy:1"
    with pytest.raises(DeviceError, match=r"both cpu and toy:1.*\.to\("):
        x + pg.ones(2)


def test_a_gradient_arrives_on_its_sources_device(toy):
    a, b = pg.Variable(2.0), pg.Variable(pg.constant(3.0).to("toy:1"))
    with pg.GradientTape() as tape:
        with pg.device("toy:0"):
            y = pg.tanh(a * 0) + a * b
        y = y.to("cpu") * a
    gradients = tape.gradient(y, [a, b])
    assert [(g.device, float(g)) for g in gradients] == [("cpu", 12), ("toy:1", 4)]


def test_dtypes_that_a_device_lacks_stay_on_the_host_and_may_feed_its_ops(toy):
    with pg.device("toy"):
        x, wide = pg.constant([1.0, 2.0]), pg.constant(np.array([1, 0]))
    assert wide.device == "cpu"
    with pytest.warns(FallbackWarning, match="has no int64"):
        picked = pg.gather(x, wide)
    assert (picked.device, picked.numpy().tolist()) == ("toy:0", [2, 1])


def test_the_host_fallback_warns_once_and_can_be_forbidden(toy, monkeypatch):
    Twice, x = numpy_op("Twice")(lambda x: x * 2), pg.ones(2).to("toy")
    with pytest.warns(FallbackWarning, match="Twice") as warnings:
        assert [Twice(y).device for y in (x, x, x[:1])] == ["toy:0"] * 3
    assert [warning.filename for warning in warnings] == [__file__]
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    with pytest.raises(NotImplementedError, match="PLUGRAD_FALLBACK"):
        Twice(x)


def test_a_training_step_reads_nothing_back(toy, monkeypatch):
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    model, optimizer = pg.layers.Dense(3), pg.optimizers.Adam(global_clipnorm=1.0)
    x = pg.ones([2, 4]).to("toy")
    with pg.GradientTape() as tape:
        logits = pg.nn.dropout(model(x), 0.1)
        loss = pg.nn.sparse_softmax_cross_entropy_with_logits([0, 2], logits)
    optimizer.apply_gradients(
        zip(tape.gradient(loss, model.variables), model.variables, strict=True)
    )
    assert toy.devices[0].downloads == 0
    assert {v.device for v in [*model.variables, *optimizer.variables[2:]]} == {"toy:0"}


def test_the_default_device_comes_from_the_environment(run_python):
    run_python(
        """
        import pytest
        import plugrad as pg
        with pytest.raises(ValueError, match="PLUGRAD_DEVICE.*'nowhere'"):
            pg.ones(1)
        """,
        PLUGRAD_DEVICE="nowhere",
    )


def test_an_empty_name_is_not_the_default_device():
    with pytest.raises(ValueError, match="No device is called ''"):
        pg.constant(1.0).to("")


def test_a_missing_gpu_comes_with_each_backends_reason(toy, register, monkeypatch):
    def devices():
        raise DeviceError("its driver is too old")

    plugin = Plugin()
    plugin.add_backend("stale", devices)
    register(plugin)
    for each in placement.all_devices():
        monkeypatch.setattr(each, "is_gpu", False)
    with pytest.raises(ValueError, match=r"(?s)no GPU.*stale: its driver is too old.*toy: it has"):
        pg.constant(1.0).to("/GPU:0")


def test_a_copy_within_a_backend_is_the_target_s_own(register):
    first, second = register(Toy()).devices
    x = pg.constant([1.0, 2.0]).to("toy:0")
    assert x.to("toy:1").numpy().tolist() == [1, 2] and first.downloads == 1  # The default.
    second.copy_from_peer = lambda peer, buffer: buffer if peer is first else None
    assert x.to("toy:1").numpy().tolist() == [1, 2] and first.downloads == 1
