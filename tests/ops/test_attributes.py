"""Each attribute has its text, and reaches a kernel as the type that the text names."""

from contextlib import suppress

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import DType, Op, Sampler, Spec, dtypes
from plugrad_core.types import signature
from plugrad_ops import plugin

OPS = [op for op in plugin.plugrad_ops() if op.attrs]


def of(*types):
    return lambda value: type(value) in types


def tuple_of(fits):
    return lambda value: type(value) is tuple and all(map(fits, value))


TYPES = {
    "bool": of(bool),
    "int": of(int),
    "int or None": of(int, type(None)),
    "float": of(float),
    "number": of(int, float),
    "str": of(str),
    "DType": lambda value: isinstance(value, DType),
    "Graph": of(pg.extend.Graph),
    "object": lambda value: True,
    "tuple": of(tuple),
    "tuple of ints": tuple_of(of(int)),
    "tuple of strs": tuple_of(of(str)),
    "tuple of Graphs": tuple_of(of(pg.extend.Graph)),
    "tuple of pairs": tuple_of(lambda pair: tuple_of(of(int))(pair) and len(pair) == 2),
}


def respelled(value):
    """Another form in which a caller may give it."""
    if isinstance(value, DType):
        return value.name
    if type(value) is bool:
        return int(value)
    return np.array(value) if type(value) is int or TYPES["tuple of ints"](value) else value


def test_no_attribute_lacks_its_text():
    assert [op.name for op in OPS if op.attr_docs.keys() != op.attrs.keys()] == []
    assert {text.partition(": ")[0] for op in OPS for text in op.attr_docs.values()} <= {*TYPES}


def test_an_attribute_has_its_documented_type_in_whatever_form_it_is_given():
    wrong, count = set(), 0
    for op in OPS:
        dtype = pg.float32 if pg.float32 in op.dtypes else op.dtypes[0]
        for sample in op.draw_samples(Sampler(dtype)):
            specs = [Spec(x.shape, dtypes.as_dtype(x.dtype)) for x in sample.inputs]
            given = {name: signature.freeze(value) for name, value in sample.attrs.items()}
            usual = signature.check(op, specs, given)[0]
            for name, text in op.attr_docs.items():
                values, count = [usual[name]], count + 1
                with suppress(pg.errors.PlugradError):  # It may refuse that form.
                    other = {**usual, name: respelled(usual[name])}
                    values.append(signature.check(op, specs, other)[0][name])
                if not all(map(TYPES[text.partition(": ")[0]], values)):
                    wrong.add((op.name, name))
    assert not wrong, sorted(wrong)
    assert count > len(OPS)


@pytest.mark.parametrize("texts", [{"b": "int: no such."}, {"a": 1}, ["a"]])
def test_a_text_must_be_a_string_for_an_attribute(texts):
    with pytest.raises(pg.errors.InvalidArgumentError, match="attr_docs must map"):
        Op("Mine", attrs={"a": 1}, attr_docs=texts)
