import itertools

import numpy as np
import pytest
from scipy import special

import plugrad as pg
from plugrad.testing import check_gradients
from support.toy_device import Toy
from support.transforms import assert_transforms_agree, value_and_gradient

LOGITS = np.random.default_rng(0).normal(size=(5, 4, 4))
LABELS = np.array([[1, 1, 2], [2, 1, -7], [9, 9, 9], [2, 2, 0]])
LABEL_LENGTH, LOGIT_LENGTH = [3, 2, 0, 2], [5, 4, 2, 3]


def loss_of(logits, **options):
    return pg.nn.ctc_loss(LABELS, logits, LABEL_LENGTH, LOGIT_LENGTH, **options)


def by_enumeration(logits, labels, blank):
    scores = special.log_softmax(logits, 1)
    paths = itertools.product(range(logits.shape[1]), repeat=len(logits))
    kept = [p for p in paths if [c for c, _ in itertools.groupby(p) if c != blank] == [*labels]]
    return -special.logsumexp([scores[range(len(path)), path].sum() for path in kept])


@pytest.mark.parametrize(("blank", "scale"), [(None, 1), (-1, 1), (3, 1e4)])
def test_the_loss_sums_over_every_alignment(blank, scale):
    logits = LOGITS * scale
    wanted = [
        by_enumeration(logits[:frames, i], LABELS[i, :length], (blank or 0) % 4)
        for i, (length, frames) in enumerate(zip(LABEL_LENGTH, LOGIT_LENGTH, strict=True))
    ]
    np.testing.assert_allclose(loss_of(logits, blank_index=blank), wanted, 1e-12)
    batch_major = loss_of(logits.swapaxes(0, 1), blank_index=blank, logits_time_major=False)
    np.testing.assert_allclose(batch_major, wanted, 1e-12)


def test_the_loss_works_under_each_transform(register):
    register(Toy())
    assert_transforms_agree(loss_of, LOGITS, 1e-10)
    check_gradients(lambda x: pg.nn.ctc_loss([[1]], x, [1], [2]), LOGITS[:2, :1, :2], order=2)


def test_padding_and_classes_that_are_ruled_out_leave_the_gradient_finite():
    logits = LOGITS.copy()
    logits[:, :, 3] = -np.inf
    logits[2:, 2] = np.nan
    loss, gradient = value_and_gradient(loss_of, pg.constant(logits))
    wanted, slopes = value_and_gradient(loss_of, pg.constant(LOGITS[..., :3]))
    np.testing.assert_allclose(loss, wanted)
    np.testing.assert_allclose(gradient, np.pad(slopes, [(0, 0), (0, 0), (0, 1)]), atol=1e-14)


def test_too_few_frames_give_an_infinite_loss_and_no_gradient():
    x = pg.Variable(LOGITS[:2, :1])
    with pg.GradientTape() as tape:
        loss = pg.nn.ctc_loss([[1, 1]], x, [2], [2])
    assert loss == np.inf
    assert not tape.gradient(loss, x).numpy().any()


def test_there_may_be_no_frames_no_labels_or_no_batch():
    assert pg.nn.ctc_loss([[1], [1]], LOGITS[:0, :2], [0, 1], [0, 0]).numpy().tolist() == [
        0,
        np.inf,
    ]
    assert pg.nn.ctc_loss([[]], pg.zeros([3, 1, 2]), [0], [3]) == pytest.approx([3 * np.log(2)])
    assert pg.nn.ctc_loss(LABELS[:0], LOGITS[:, :0], [], []).shape == (0,)


def test_a_trace_does_not_grow_with_the_frames_and_checks_each_call():
    traced = pg.function(pg.nn.ctc_loss, strict=True, jit_compile=False)
    labels, lengths = np.array([[1]]), np.array([1])
    graphs = [traced.graph(labels, pg.zeros([n, 1, 3]), lengths, lengths) for n in (3, 200)]
    assert len(graphs[0].nodes) == len(graphs[1].nodes)
    traced(labels, pg.zeros([3, 1, 3]), lengths, lengths)
    with pytest.raises(pg.errors.InvalidArgumentError, match="logit_length must be from 0 to 3"):
        traced(labels, pg.zeros([3, 1, 3]), lengths, lengths + 3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels": LABELS + 2}, "labels must be from 0 to 3"),
        ({"blank_index": 4}, "not among 4 classes"),
        ({"label_length": [4, 0, 0, 0]}, "label_length must be from 0 to 3"),
        ({"logit_length": [5, 5, -1, 5]}, "logit_length must be from 0 to 5"),
        ({"logits_time_major": False}, "batch of 5"),
        ({"logits": LOGITS[0]}, "3 axes"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, cause):
    given = {"labels": LABELS, "label_length": LABEL_LENGTH, "logit_length": LOGIT_LENGTH}
    with pytest.raises(pg.errors.InvalidArgumentError, match=cause):
        pg.nn.ctc_loss(**{"logits": LOGITS, **given, **change})


def test_a_blank_among_the_labels_takes_a_frame_as_any_label_does():
    logits = np.log([[[0.25, 0.75]], [[0.5, 0.5]]])
    assert float(pg.nn.ctc_loss([[1, 0]], logits, [2], [2])[0]) == pytest.approx(-np.log(0.375))
