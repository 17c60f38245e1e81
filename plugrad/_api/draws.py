"""The distributions, as functions of a key. Streams, seeds and generators each supply the keys."""

# mypy: disable-error-code="no-any-return"
from typing import Any

from plugrad._api.arguments import as_float, on_device_of
from plugrad._api.creation import span_divisor
from plugrad_core.engine import dispatch, scope
from plugrad_core.extend import Tensor, broadcast_shapes, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand
from plugrad_core.host import placement
from plugrad_core.types.dtypes import as_dtype
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.shapes import as_shape


def on_host() -> scope.Changed:
    """The block in which keys are made, so that a device that draws on the host never waits."""
    return scope.Changed(device=placement.host())


def draw(op: str, key: Tensor, *parameters: Any, **attrs: Any) -> Tensor:
    """The op's numbers on the device of the open block, and not on the key's."""
    with scope.Changed(device=placement.default_device()):
        return dispatch.apply(op, (key, *parameters), attrs)


def normal(
    key: Tensor, shape: Any, mean: Any, stddev: Any, dtype: Any, truncated: bool = False
) -> Tensor:
    op = "StatelessTruncatedNormal" if truncated else "StatelessRandomNormal"
    with on_device_of(stddev, mean):
        return draw(op, key, shape=shape, dtype=dtype) * stddev + mean


def uniform(key: Tensor, shape: Any, minval: Any, maxval: Any, dtype: Any) -> Tensor:
    if as_dtype(dtype).is_integer:
        return _integers(key, shape, minval, maxval, dtype)
    if maxval is None and type(minval) is int and not minval:
        return draw("StatelessRandomUniform", key, shape=shape, dtype=dtype)
    if minval is None:
        raise InvalidArgumentError("uniform: only integers may have a minval of None.")
    with on_device_of(minval, maxval):
        low, high = (
            conversion.convert(each, dtype) for each in (minval, 1 if maxval is None else maxval)
        )
        unit = draw("StatelessRandomUniform", key, shape=shape, dtype=dtype)
        divisor = span_divisor(low, high)
        drawn = (unit * (high / divisor - low / divisor) + low / divisor) * divisor
        return raw.SelectV2(drawn == high, low, drawn)  # Rounding can reach `maxval`.


def _integers(key: Tensor, shape: Any, minval: Any, maxval: Any, dtype: Any) -> Tensor:
    if minval is None and maxval is None:
        return draw("StatelessRandomUniformFullInt", key, shape=shape, dtype=dtype)
    if minval is None or maxval is None:
        raise InvalidArgumentError(
            "uniform: integers need a maxval and a minval, or None for both to get the whole range."
        )
    given = [each.dtype for each in (minval, maxval) if isinstance(each, Operand)]
    if set(given) == {as_dtype(dtype)}:  # A trace could not read these as attributes.
        with on_device_of(minval, maxval):
            return draw("StatelessRandomIntBetween", key, minval, maxval, shape=shape)
    bounds = {"minval": minval, "maxval": maxval}
    return draw("StatelessRandomUniformInt", key, shape=shape, dtype=dtype, **bounds)


def categorical(key: Tensor, logits: Any, num_samples: Any, dtype: Any) -> Tensor:
    dtype = dtypes.int64 if dtype is None else dtype
    with on_device_of(logits):
        return draw("StatelessCategorical", key, logits, num_samples=num_samples, dtype=dtype)


def poisson(key: Tensor, shape: Any, lam: Any, dtype: Any) -> Tensor:
    with on_device_of(lam):
        rates = conversion.convert(lam)
        rates = raw.BroadcastTo(rates, shape=(*as_shape(shape), *rates.shape))
        return draw("StatelessPoisson", key, rates, dtype=dtype)


def gamma(key: Tensor, shape: Any, alpha: Any, beta: Any, dtype: Any) -> Tensor:
    with on_device_of(alpha, beta):
        given = [conversion.convert(each, dtype) for each in (alpha, 1 if beta is None else beta)]
        shape = (*as_shape(shape), *broadcast_shapes(*(each.shape for each in given)))
        return draw("StatelessGamma", key, *(raw.BroadcastTo(each, shape=shape) for each in given))


def binomial(key: Tensor, shape: Any, counts: Any, probs: Any, dtype: Any) -> Tensor:
    with on_device_of(counts, probs):
        wide = (as_float(each, dtypes.float64) for each in (counts, probs))
        parameters = [raw.BroadcastTo(each, shape=shape) for each in wide]
        return draw("StatelessBinomial", key, *parameters, dtype=dtype)
