"""Keys that hold arrays mean what they do in NumPy."""

import numpy as np
import pytest

import plugrad as pg
from support.toy_device import Toy

X = np.arange(24.0).reshape(2, 3, 4)
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def random_key(rng, shape):
    """Parts of every kind for all the axes, of which a stretch then gives way to an ellipsis."""
    parts, axis, count = [], 0, rng.integers(1, 4)
    while axis < len(shape):
        size, kind = shape[axis], rng.integers(9)
        if kind == 0:
            parts.append(None if rng.random() < 0.8 else np.array(True))
            continue
        if kind == 1:
            mask = np.zeros(shape[axis : axis + rng.integers(1, 3)], bool)
            mask.flat[rng.permutation(mask.size)[: count if count <= mask.size else 1]] = True
            parts.append(mask)
        elif kind == 2:
            parts.append(int(rng.integers(-size, size)))
        elif kind < 6:
            parts.append([np.s_[:], np.s_[1:], np.s_[::-2]][kind - 3])
        else:
            dtype = np.dtype(rng.choice(INTEGERS))
            sizes = [(), (1,), (count,), (2, 1), (2, count)][rng.integers(5)]
            parts.append(rng.integers(-size * (dtype.kind == "i"), size, sizes).astype(dtype))
        axis += parts[-1].ndim if kind == 1 else 1
    if rng.random() < 0.5:
        start = rng.integers(len(parts) + 1)
        parts[start : start + rng.integers(2)] = [...]
    return tuple(parts)


def disguised(rng, part):
    if not isinstance(part, np.ndarray):
        return part
    forms = [pg.constant, np.asarray, *[np.ndarray.tolist] * bool(part.ndim)]
    return forms[rng.integers(len(forms))](part)


def test_reading_gradients_and_assignment_agree_with_numpy():
    rng = np.random.default_rng(0)
    for _ in range(250):
        array = rng.normal(size=rng.integers(1, 5, rng.integers(1, 5)))
        key = random_key(rng, array.shape)
        given, v = tuple(disguised(rng, part) for part in key), pg.Variable(array)
        with pg.GradientTape() as tape:
            part = v[given]
        np.testing.assert_array_equal(part.numpy(), array[key], repr(key), strict=True)
        weights, wanted = rng.normal(size=part.shape), np.zeros(array.size)
        places = np.arange(array.size).reshape(array.shape)[key]
        np.add.at(wanted, places, weights)
        np.testing.assert_allclose(np.ravel(tape.gradient(part, v, pg.constant(weights))), wanted)
        part.assign(weights)
        for place, weight in zip(np.ravel(places), weights.flat, strict=True):
            array.flat[place] = weight
        np.testing.assert_array_equal(v, array, repr(key))


@pytest.mark.parametrize(
    "key",
    [
        [],
        ([], []),
        range(2),
        ((0, 1), (2, -1)),
        np.s_[:, np.zeros(3, bool)],
        np.s_[..., np.array(False)],
        np.s_[:, [0, 1], ..., [1, 2]],
        np.s_[0, :, [1, 2]],
    ],
    ids=str,
)
def test_empty_and_separated_arrays_agree_with_numpy(key):
    np.testing.assert_array_equal(pg.constant(X)[key].numpy(), X[key], strict=True)


def test_a_narrow_negative_index_counts_from_the_end_of_a_long_axis():
    assert pg.range(300)[np.int8([-1, -128])].numpy().tolist() == [299, 172]


@pytest.mark.parametrize(
    ("key", "error", "problem"),
    [
        ([2], IndexError, "index 2 "),
        ([-3], IndexError, "index -3 "),
        (([0], [3]), IndexError, "index 3 "),
        (np.uint64([2**64 - 1]), IndexError, "not in the range"),
        (([0], np.uint64([2**64 - 1])), IndexError, "not in the range"),
        (np.uint32([2**32 - 1]), IndexError, "index 4294967295 "),
        (([0, 1], [0, 1, 2]), IndexError, "do not broadcast"),
        (np.s_[:, [True, False]], IndexError, "mask of shape"),
        ((X > 0, 0), IndexError, "too many"),
        ([0.0], TypeError, "integers or bools"),
        ([0, None], TypeError, "integers or bools"),
    ],
)
def test_a_bad_array_is_refused(key, error, problem):
    with pytest.raises(error, match=problem) as caught:
        pg.constant(X)[key]
    assert isinstance(caught.value, pg.errors.PlugradError)


@pytest.mark.parametrize("device", ["cpu", "toy:0"])
def test_tensor_indices_are_traced_and_batched(device, register, monkeypatch):
    register(Toy())
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")

    def pick(x, i):
        return x[i[0] % 2, [True, False, True], None, i]

    rows = np.int32([[0, -1], [3, 1], [-4, 2]])
    wanted = [pick(X, i) for i in rows]
    with pg.device(device):
        x, traced = pg.constant(X), pg.function(pick, strict=True)
        np.testing.assert_array_equal([traced(x, pg.constant(i)) for i in rows], wanted)
        np.testing.assert_array_equal(pg.vectorized_map(lambda i: pick(x, i), rows), wanted)


@pytest.mark.parametrize("make", [pg.constant, pg.Variable])
def test_transposes_and_size_are_numpys(make):
    x = make(X)
    np.testing.assert_array_equal(x.T, X.T)
    np.testing.assert_array_equal(x.mT, X.mT)
    assert (x.size, make(1.0).size, make(1.0).T.shape) == (24, 1, ())
    with pytest.raises(ValueError, match="two axes"):
        _ = make([1.0]).mT


@pytest.mark.parametrize("kind", [float, int])
def test_a_complex_tensor_becomes_no_real_number(kind):
    z = pg.constant(1 + 2j)
    assert (complex(z), complex(pg.constant(3.0))) == (1 + 2j, 3)
    with pytest.raises(pg.errors.ArgumentTypeError, match="imaginary part"):
        kind(z)
