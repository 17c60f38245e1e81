"""`random.Generator`: a stream of random numbers whose state is a variable."""

import math
import os
from typing import Any, Self

from plugrad._api import draws
from plugrad._api.creation import cast
from plugrad._api.module import Module
from plugrad._api.stateless_random import PHILOX, THREEFRY, as_algorithm, key_of
from plugrad_core.extend import Tensor, as_int, as_ints, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand
from plugrad_core.frontend.variable import Variable, transaction
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.shapes import as_shape

_WORDS = {PHILOX: 3, THREEFRY: 2}  # The size of the state: a counter, and then a key.

# The counter's step, 2**64 over the golden ratio. A seed starts the counter, so with a small step
# one seed's stream would soon run into the next one's.
_STEP = 0x9E3779B97F4A7C15


def _words(values: Any, what: str) -> Tensor:
    """Integers as an int64 vector on the host. Python's wrap around, so unsigned ones fit."""
    with draws.on_host():
        if not isinstance(values, Operand):
            signed = [(each + 2**63) % 2**64 - 2**63 for each in as_ints(values, what)]
            return conversion.convert(signed, dtypes.int64)
        if not values.dtype.is_integer:
            raise ArgumentTypeError(f"{what} must be integers, not {values.dtype}.")
        if values.ndim > 1:
            raise InvalidArgumentError(f"{what} must be a vector, not of shape {values.shape}.")
        flat: Tensor = raw.Reshape(cast(values, dtypes.int64), shape=(-1,))
    return flat


def _joined(*parts: Tensor) -> Tensor:
    with draws.on_host():
        joined: Tensor = raw.ConcatV2(*parts, axis=0)
    return joined


def _algorithm(alg: Any) -> int:
    return PHILOX if alg is None else as_algorithm(alg)


def _state(state: Any, algorithm: int) -> Tensor:
    words = _words(state, "state")
    if len(words) != _WORDS[algorithm]:
        raise InvalidArgumentError(f"The state is {_WORDS[algorithm]} integers, not {len(words)}.")
    return words


def _seeded_state(seed: Any, algorithm: int) -> Tensor:
    """One integer fills the state from its start, and several fill it up to its end."""
    size = _WORDS[algorithm]
    if (
        not isinstance(seed, Operand)
        and hasattr(seed, "__index__")
        and not hasattr(seed, "__len__")
    ):
        return _words([as_int(seed, "seed") >> 64 * place for place in range(size)], "seed")
    words = _words(seed, "seed")
    if getattr(seed, "ndim", 1) == 0:
        with draws.on_host():
            return _joined(words, *[-cast(words < 0, dtypes.int64)] * (size - 1))
    if len(words) > size:
        raise InvalidArgumentError(f"A seed is at most {size} integers, not {len(words)}.")
    return _joined(_words([0] * (size - len(words)), "seed"), words)


class Generator(Module):
    """A stream of random numbers of its own, which `set_seed` and other draws leave alone.

        generator = pg.random.Generator.from_seed(1)
        noise = generator.normal([2, 3])

    Its state is a variable on the host that is not trainable. So a checkpoint saves it, and a
    `function` draws afresh in each call. `alg` decides the size of the state, as in TensorFlow,
    and each has numbers of its own. They all come from PCG64.
    """

    def __init__(self, copy_from: "Generator | None" = None, state: Any = None, alg: Any = None):
        super().__init__()
        if (copy_from is None) == (state is None) or not (copy_from is None or alg is None):
            raise ArgumentTypeError(
                "Generator takes either copy_from, or a state and its alg. For a seed, use "
                "Generator.from_seed(seed)."
            )
        if copy_from is not None:
            state, alg = copy_from.state.read_value(), copy_from.algorithm
        self._algorithm = _algorithm(alg)
        words = _state(state, self._algorithm)
        with draws.on_host():
            is_shared = isinstance(state, Variable) and state._type is words._type
            self._state: Variable = state if is_shared else Variable(words, False, name="StateVar")

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> Self:
        """A generator that starts from `seed`: an integer, or a few."""
        return cls(state=_seeded_state(seed, _algorithm(alg)), alg=alg)

    @classmethod
    def from_state(cls, state: Any, alg: Any) -> Self:
        """A generator that goes on from another's `state`. An int64 variable is shared."""
        return cls(state=state, alg=alg)

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> Self:
        """A generator whose state is the integers of `counter`, and then `key`."""
        return cls(state=_joined(_words(counter, "counter"), _words(key, "key")), alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Self:
        """A generator that is seeded by the operating system."""
        return cls.from_seed(int.from_bytes(os.urandom(24)), alg)

    @property
    def state(self) -> Variable:
        """The int64 variable that decides all the draws to come."""
        return self._state

    @property
    def algorithm(self) -> int:
        """TensorFlow's number for `alg`: 1 for philox, and 2 for threefry."""
        return self._algorithm

    @property
    def key(self) -> Tensor:
        """The last integer of the state, which draws do not change."""
        return self._state.read_value()[-1]

    def reset(self, state: Any) -> None:
        """Go on from `state`."""
        self._state.assign(_state(state, self._algorithm))

    def reset_from_seed(self, seed: Any) -> None:
        """Start again, as `from_seed(seed)` does."""
        self.reset(_seeded_state(seed, self._algorithm))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        """Start again, as `from_key_counter` does."""
        self.reset(_joined(_words(counter, "counter"), _words(key, "key")))

    def skip(self, delta: Any) -> Tensor:
        """Move on as a draw of `delta` numbers would, and return the state from before."""
        step = _words([_STEP] + [0] * (_WORDS[self._algorithm] - 1), "step")
        if len(count := _words(delta, "delta")) != 1:
            raise InvalidArgumentError(f"delta must be one integer, not {len(count)}.")

        def advance() -> Tensor:
            before = self._state.read_value()
            self._state.assign(before + count * step)
            return before

        with draws.on_host():
            return transaction([self._state], advance)

    def _key(self, shape: Any) -> Tensor:
        return key_of(self.skip(math.prod(as_shape(shape))), "generator", self._algorithm)

    def normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        """Normally distributed numbers."""
        return draws.normal(self._key(shape), shape, mean, stddev, dtype)

    def truncated_normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        """Like `normal`, with those more than two `stddev` from the mean drawn again."""
        return draws.normal(self._key(shape), shape, mean, stddev, dtype, truncated=True)

    def uniform(
        self,
        shape: Any,
        minval: Any = 0,
        maxval: Any = None,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        """Numbers from `minval` up to `maxval`, which is 1 by default. Integers need it given."""
        return draws.uniform(self._key(shape), shape, minval, maxval, dtype)

    def uniform_full_int(
        self, shape: Any, dtype: Any = dtypes.uint64, name: str | None = None
    ) -> Tensor:
        """Integers from the whole range of `dtype`."""
        return self.uniform(shape, None, None, dtype)

    def binomial(
        self,
        shape: Any,
        counts: Any,
        probs: Any,
        dtype: Any = dtypes.int32,
        name: str | None = None,
    ) -> Tensor:
        """The successes in `counts` trials with the chances `probs`. Both broadcast to `shape`."""
        return draws.binomial(self._key(shape), shape, counts, probs, dtype)

    def make_seeds(self, count: Any = 1) -> Tensor:
        """Seeds for the stateless functions, as the `count` columns of an int64 matrix."""
        return self.uniform_full_int((2, as_int(count, "count")), dtypes.int64)

    def split(self, count: Any = 1) -> list[Self]:
        """`count` new generators, independent of each other and of this one."""
        with draws.on_host():
            shape = (as_int(count, "count"), _WORDS[self._algorithm])
            states = self.uniform_full_int(shape, dtypes.int64)
        return [type(self)(state=state, alg=self._algorithm) for state in states]
