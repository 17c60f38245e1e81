import collections
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plugrad as pg
from plugrad.errors import FailedPreconditionError, InvalidArgumentError

Dataset = pg.data.Dataset
INTEGER = pg.TensorSpec((), pg.int64)
Pair = collections.namedtuple("Pair", "x y")


def listed(elements):
    return [pg.nest.map_structure(lambda x: x.numpy().tolist(), each) for each in elements]


def streamed(count):
    return Dataset.from_generator(lambda: range(count), output_signature=INTEGER)


@pytest.mark.parametrize("bounds", [(4,), (0,), (-2, 3), (5, 1), (9, 0, -4), (2**62, 2**62 + 3)])
def test_a_range_is_pythons(bounds):
    dataset, expected = Dataset.range(*bounds), list(range(*bounds))
    assert listed(dataset) == sum(listed(dataset.batch(2)), []) == expected  # noqa: RUF017
    assert len(dataset) == len(expected) and all(x.dtype is pg.int64 for x in dataset)


def test_a_range_stores_nothing_and_takes_any_real_dtype():
    assert listed(Dataset.range(10**15).shard(3, 1).take(2)) == [1, 4]
    (batch,) = Dataset.range(pg.constant(3), output_type=pg.float16).batch(3)
    assert batch.dtype is pg.float16 and batch.numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "stage",
    [
        lambda d: d.batch(3),
        lambda d: d.batch(3, drop_remainder=True).repeat(2),
        lambda d: d.repeat().take(9).map(lambda x: x * 2),
        lambda d: d.take(20).repeat(2).shard(3, 1),
        lambda d: d.shuffle(4, seed=1).repeat(2),
        lambda d: Dataset.zip(Dataset.range(5), d).batch(2),
    ],
)
@pytest.mark.parametrize("count", [0, 2, 7])
def test_a_generator_goes_through_each_stage_as_rows_do(stage, count):
    dataset = stage(streamed(count))
    assert listed(dataset) == listed(stage(Dataset.from_tensor_slices(np.arange(count))))
    with pytest.raises(TypeError, match="length is unknown"):
        len(dataset)


def test_elements_are_converted_and_copied_as_they_are_yielded():
    def generate(count, word):
        buffer = np.zeros(2)
        for _ in range(count):
            buffer += 1
            yield {"pair": (buffer, word), "n": count}

    types = {"pair": Pair(pg.float32, pg.string), "n": pg.int8}
    shapes = {"pair": ([None], []), "n": None}
    (batch,) = Dataset.from_generator(generate, types, shapes, args=(2, "a")).batch(2)
    assert listed([batch]) == [{"n": [2, 2], "pair": ([[1, 1], [2, 2]], [b"a", b"a"])}]
    assert batch["pair"].x.dtype is pg.float32 and batch["n"].dtype is pg.int8


def test_a_generator_runs_once_a_pass_no_further_than_asked_and_unseen_by_tapes():
    v, made = pg.Variable(2.0), []

    def generate():
        for index in range(2):
            made.append(index)
            yield v * v

    iterator = iter(Dataset.from_generator(generate, pg.float32))
    with pg.GradientTape() as tape:
        first = next(iterator)
    assert made == [0] and first == 4 and not tape.watched_variables()
    assert len(list(iterator)) == 1 and not list(iterator) and made == [0, 1]


@pytest.mark.parametrize("bad", [[1, 2], 1.5, "a", None, pg.constant(1, pg.int32)], ids=repr)
def test_an_element_that_does_not_fit_is_named_and_the_iterator_does_not_pass_over_it(bad):
    iterator = iter(Dataset.from_generator(lambda: [1, bad, 3], output_signature=INTEGER))
    assert next(iterator) == 1
    with pytest.raises(InvalidArgumentError, match="element 1 does not fit"):
        next(iterator)
    with pytest.raises(FailedPreconditionError, match="stopped at an error"):
        next(iterator)


def test_a_zip_has_the_form_of_its_arguments_and_ends_with_the_shortest():
    short, endless = Dataset.range(3), Dataset.from_tensor_slices(([7], [8])).repeat()
    assert listed(Dataset.zip(short)) == [0, 1, 2]
    assert listed(Dataset.zip((endless, short)).take(1)) == [((7, 8), 0)]
    both = Dataset.zip(datasets={"b": short.map(lambda x: -x), "a": endless}).batch(2)
    assert listed(both) == [{"a": ([7, 7], [8, 8]), "b": [0, -1]}, {"a": ([7], [8]), "b": [-2]}]
    assert len(both) == 2 and len(Dataset.zip(endless, endless).take(4)) == 4


def test_zipped_shuffles_agree_if_they_have_one_seed_and_not_if_they_are_one_dataset():
    first, second = (Dataset.range(20).shuffle(20, seed=1) for _ in range(2))
    pairs = listed(Dataset.zip(first, Dataset.zip(second, Dataset.range(20))).repeat(2))
    assert all(x == y for x, (y, _) in pairs) and pairs[:20] != pairs[20:]
    left, right = zip(*listed(Dataset.zip(first, first)), strict=True)
    assert left != right and sorted(left) == sorted(right)


def test_explain_follows_each_branch_of_a_zip():
    v = pg.Variable([1.0, 2.0])
    with pg.GradientTape() as tape:
        _, row = next(iter(Dataset.zip(Dataset.range(2), Dataset.from_tensor_slices(v * v))))
    assert "through a dataset" in tape.explain(row, v)


@settings(max_examples=25)
@given(st.sampled_from([Dataset.range, streamed]), st.integers(1, 9), st.integers(0, 30))
def test_an_iterator_resumes_from_a_checkpoint(tmp_path_factory, source, size, place):
    def iterator():
        shuffled = source(4).shuffle(3).repeat()
        return iter(Dataset.zip(shuffled, Dataset.range(size).shuffle(9), shuffled).repeat())

    path, old, new = tmp_path_factory.mktemp("zip") / "place.safetensors", iterator(), iterator()
    list(itertools.islice(old, place))
    pg.train.Checkpoint(data=old).write(path)
    next(new)
    pg.train.Checkpoint(data=new).read(path)
    assert listed(itertools.islice(new, 12)) == listed(itertools.islice(old, 12))


@pytest.mark.parametrize(
    ("words", "make"),
    [
        ("1 to 3", lambda: Dataset.range()),
        ("other than 0", lambda: Dataset.range(1, 5, 0)),
        ("bound of range", lambda: Dataset.range(2.5)),
        ("cannot hold", lambda: Dataset.range(257, output_type=pg.uint8)),
        ("integers or floats", lambda: Dataset.range(2, output_type=pg.bool)),
        ("takes a function", lambda: Dataset.from_generator(iter([1]), pg.int32)),
        ("either", lambda: Dataset.from_generator(list)),
        ("either", lambda: Dataset.from_generator(list, pg.int64, output_signature=INTEGER)),
        ("TensorSpecs", lambda: Dataset.from_generator(list, output_signature=pg.int32)),
        ("the form of", lambda: Dataset.from_generator(list, (pg.int32, pg.int32), ([],))),
        ("either", lambda: Dataset.zip()),
        ("takes datasets", lambda: Dataset.zip([Dataset.range(1)])),
        ("takes datasets", lambda: Dataset.zip(Dataset.range(1), 1)),
    ],
)
def test_bad_arguments_are_refused(words, make):
    with pytest.raises(pg.errors.PlugradError, match=words):
        make()
