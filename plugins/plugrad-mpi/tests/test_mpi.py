"""Each test starts a job on this machine, from the source beside it, installed or not."""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import sys
import numpy as np
import plugrad as pg
import plugrad_mpi as mpi
from numpy.testing import assert_allclose, assert_array_equal

pg.extend.plugin_manager().register(mpi.plugin, "mpi-source")

def refused(words, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except pg.errors.PlugradError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"No error about {words}")
"""


@pytest.fixture(scope="module")
def installation():
    """`mpiexec`, and the environment in which mpi4py loads the library that goes with it."""
    found, environment = shutil.which("mpiexec"), {}
    for wheel in importlib.metadata.distributions(name="mpich"):
        for program in (wheel.locate_file(f).resolve() for f in wheel.files if f.name == "mpiexec"):
            found, environment = str(program), {"MPI4PY_LIBMPI": str(program.parents[1] / "lib")}
    if not (found and importlib.util.find_spec("mpi4py")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs mpi4py and mpiexec")
    return found, environment


@pytest.fixture
def job(installation, tmp_path):
    mpiexec, environment = installation

    def run(code, ranks=2):
        script = tmp_path / "job.py"
        script.write_text(PRELUDE + textwrap.dedent(code))
        paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        return subprocess.run(
            [*([mpiexec, "-n", str(ranks)] if ranks else []), sys.executable, str(script)],
            env={
                **os.environ,
                **environment,
                "PYTHONPATH": os.pathsep.join(paths),
                "PLUGRAD_DISABLE": "mpi",
                "MPIEXEC_TIMEOUT": "90",  # So that mpiexec itself ends the ranks of a hung job.
            },
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    return run


def succeeds(result):
    assert result.returncode == 0, result.stdout + result.stderr


def test_mpi_starts_at_the_first_call_and_works_without_mpiexec(job):
    code = """
        assert pg.sin(0.0) == 0 and "mpi4py.MPI" not in sys.modules
        assert (mpi.rank(), mpi.size(), float(mpi.all_reduce(2.0))) == (0, 1, 2.0)
    """
    succeeds(job(code, ranks=None))


def test_collectives_have_the_right_values_and_derivatives(job):
    code = """
        rank = mpi.rank()
        for dtype in pg.extend.NUMBERS:
            for shape in [(), (0, 2), (2, 3)]:
                base = np.arange(np.prod(shape, dtype=int)).reshape(shape)
                x = pg.transpose(pg.cast(pg.constant(base + rank), dtype))
                total, copied = mpi.all_reduce(x), mpi.broadcast(x, 1)
                assert total.dtype is copied.dtype is dtype
                assert_array_equal(np.asarray(total, float), 2 * base.T + 1)
                assert_array_equal(np.asarray(copied, float), base.T + 1)
        assert mpi.broadcast(rank == 0)
        assert mpi.all_reduce(pg.constant(60000, pg.float16), "mean") == 60000

        x = pg.Variable(rank + 2.0)
        with pg.GradientTape(persistent=True) as outer:
            with pg.GradientTape(persistent=True) as tape:
                mean = mpi.all_reduce(x * x, "mean") * (rank + 1)
                cube = mpi.broadcast(x, 1) ** 3
            slope = tape.gradient(cube, x)
        assert tape.gradient(mean, x) == 3 * x
        assert slope == [0, 54][rank] and outer.gradient(slope, x) == [0, 36][rank]

        with pg.autodiff.ForwardAccumulator(x, 1.0) as forward:
            assert forward.jvp(mpi.all_reduce(x * x)) == 10
        replayed = pg.function(lambda x: mpi.all_reduce(x * 2))
        assert [replayed(pg.constant(n + rank)) for n in range(3)] == [2, 6, 10]

        refused("(1,), and rank 1 takes the sum of float32", mpi.all_reduce, [1.0] * (rank + 1))
        refused("float16", mpi.all_reduce, pg.ones(2, [pg.float16, pg.float32][rank]))
        refused("rank 1 broadcasts", [mpi.all_reduce, mpi.broadcast][rank], 1.0)
        refused("no rank 2", mpi.broadcast, 1.0, 2)
        refused("needs floats", mpi.all_reduce, 1, "mean")
        refused("'sum' or 'mean'", mpi.all_reduce, 1.0, "max")
        assert mpi.all_reduce(1) == 2
    """
    succeeds(job(code))


def test_two_ranks_end_with_the_weights_of_one_process_on_the_whole_batch(job):
    code = """
        data = np.random.default_rng(0).normal(size=(64, 5)).astype("f")

        def train(seed, shards, index, wrap):
            pg.random.set_seed(seed)
            model = pg.Sequential([pg.layers.Dense(8, "tanh"), pg.layers.Dense(1)])
            model.build((None, 4))
            mpi.broadcast_variables(model.variables)
            optimizer = pg.optimizers.SGD(0.05, momentum=0.9)
            rows = pg.data.Dataset.from_tensor_slices((data[:, :4], data[:, 4:]))
            for x, y in rows.shuffle(64, seed=1).shard(shards, index).batch(16 // shards).repeat(5):
                with wrap(pg.GradientTape()) as tape:
                    loss = pg.reduce_mean((model(x) - y) ** 2)
                weights = model.trainable_variables
                optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            return model.get_weights()

        alone = train(0, 1, 0, lambda tape: tape)
        wrap = lambda tape: mpi.DistributedGradientTape(tape, bucket_bytes=100)
        for got, expected in zip(train(mpi.rank(), 2, mpi.rank(), wrap), alone, strict=True):
            assert_allclose(got, expected, atol=1e-5)
    """
    succeeds(job(code))


def test_the_tape_buckets_by_dtype_fills_in_none_and_refuses_other_shapes(job):
    code = """
        rank, sent = mpi.rank(), []

        class Spy:
            @pg.extend.hookimpl
            def plugrad_execute(self, op, inputs):
                if op.name == "MpiAllReduce":
                    sent.append((inputs[0].dtype.name, tuple(inputs[0].shape)))

        pg.extend.plugin_manager().register(Spy())
        kinds = dict(a="float32", b="float64", c="float32", d="float32", unused="float32")
        v = {name: pg.Variable(pg.ones(2, dtype)) for name, dtype in kinds.items()}
        with pg.GradientTape() as tape:
            targets = [v["a"] * (rank + 1), v["b"] * 1, v["d"] * 1, *[v["c"] * 5] * rank]
        got = mpi.DistributedGradientTape(tape, "sum", bucket_bytes=16).gradient(targets, v)
        assert got.pop("unused") is None and got["b"].dtype is pg.float64
        assert {name: float(g[0]) for name, g in got.items()} == dict(a=3, b=2, c=5, d=2)
        assert sent[1:] == [("float32", (4,)), ("float32", (2,)), ("float64", (2,))]

        w = pg.Variable(pg.ones([(2, 3), (3, 2)][rank]))
        with mpi.DistributedGradientTape(pg.GradientTape(persistent=True)) as tape:
            y = w * 2
        refused("(3, 2) as source 1", tape.gradient, y, [v["a"], w])
        refused("has 2 sources", tape.gradient, y, [v["a"]] * (rank + 1))
        refused("combines only", tape.jacobian, y, w)
        refused("combines only", tape.batch_jacobian, y, w)
        refused("(3, 2) as variable 0", mpi.broadcast_variables, [w])
        refused("such as model.variables", mpi.broadcast_variables, pg.layers.Dense(1))
    """
    succeeds(job(code))


def test_complex_variables_are_broadcast_and_their_gradients_combined(job):
    code = """
        rank = mpi.rank()
        z = pg.Variable(pg.constant([1 + 2j, 3j], pg.complex64) * (rank + 1))
        with mpi.DistributedGradientTape(pg.GradientTape()) as tape:
            loss = pg.reduce_sum(pg.abs(z) ** 2)
        assert_allclose(tape.gradient(loss, z), [3 + 6j, 9j], 1e-6)
        with pg.GradientTape() as tape:
            loss = pg.reduce_sum(pg.math.imag(mpi.all_reduce(z) + mpi.broadcast(z, 1)))
        assert_array_equal(tape.gradient(loss, z), [2j * (rank + 1)] * 2)
        mpi.broadcast_variables([z])
        assert_array_equal(z, [1 + 2j, 3j])
    """
    succeeds(job(code))


def test_tensors_of_another_device_stay_there(job):
    source = Path(__file__).parents[2] / "plugrad-refdevice" / "plugrad_refdevice.py"
    code = f"""
        import runpy, warnings
        warnings.simplefilter("error")
        device = runpy.run_path({str(source)!r})["plugin"]
        device.plugrad_overrides = ["refdevice", *pg.extend.PRIMITIVES]
        pg.extend.plugin_manager().register(device, "refdevice-source")
        with pg.device(["refdevice:0", "cpu"][mpi.rank()]):
            v = [pg.Variable([1.0, 2.0]), pg.Variable(3.0)]
        with mpi.DistributedGradientTape(pg.GradientTape()) as tape:
            y = mpi.all_reduce(v[0]) * mpi.broadcast(v[1])
        gradients = tape.gradient(y, v)
        assert {{each.device for each in [y, *gradients]}} == {{v[0].device}}
        assert [each.numpy().tolist() for each in gradients] == [[6, 6], 6]
    """
    succeeds(job(code))


@pytest.mark.parametrize(
    ("failure", "other", "words"),
    [
        ("raise KeyError('out of luck')", "time.sleep(600)", "KeyError: 'out of luck'"),
        ("sys.exit('out of luck')", "mpi.all_reduce(1.0)", "out of luck"),
        (
            "sys.exit(0)",
            "mpi.DistributedGradientTape(pg.GradientTape()).gradient(x := pg.ones(1), x)",
            "Rank 1 has exited, while rank 0 calls tape.gradient",
        ),
    ],
)
def test_a_rank_that_fails_ends_the_job_with_its_error(job, failure, other, words):
    result = job(f"import time\nif mpi.rank() == 1:\n    {failure}\n{other}")
    assert result.returncode == 1 and words in result.stderr
    assert "TIMED OUT" not in result.stdout + result.stderr


@pytest.mark.parametrize("failure", ["raise KeyError('out of luck')", "sys.exit('out of luck')"])
def test_so_does_one_that_fails_before_it_has_started_mpi(job, failure):
    code = f"""
        import os
        if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1":
            {failure}
        mpi.all_reduce(1.0)
    """
    result = job(code)
    assert result.returncode == 1 and "out of luck" in result.stderr


def test_sources_of_one_shape_in_another_order_are_told_by_their_names(job):
    succeeds(
        job("""
        a, b = pg.Variable(1.0, name="a"), pg.Variable(2.0, name="b")
        own = pg.Variable(3.0, name=f"own{mpi.rank()}")
        with mpi.DistributedGradientTape(pg.GradientTape(persistent=True)) as tape:
            loss = a * b * own
        crosswise = [a, b][:: 1 if mpi.rank() else -1]
        refused("the same order", tape.gradient, loss, crosswise)
        refused("the same order", mpi.broadcast_variables, crosswise)
        assert tape.gradient(loss, [a, own, b]) == [6, 2, 3]
        """)
    )


def test_a_tensor_beyond_the_largest_message_travels_in_pieces(job):
    succeeds(
        job("""
        from _plugrad_mpi import ops

        ops.LARGEST_MESSAGE = 24
        x = np.arange(35.0).reshape(5, 7)
        assert_array_equal(mpi.broadcast(x + mpi.rank(), 1), x + 1)
        assert_array_equal(mpi.all_reduce(x + mpi.rank()), 2 * x + 1)
        """)
    )
