"""Calls that no op lists: those of a user's shapes, and of a model. Each travels in a file."""

import hashlib
import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .cases import size_label


@dataclass
class OpCall:
    """An op with its arguments.

    Attributes:
        attrs: As `given_attrs` has them, so that equal calls have equal names.
        needs: Which inputs the backward pass gives a gradient for.
        literals: Which inputs were Python numbers, for which a rule may have a shorter formula.
    """

    op: str
    dtype: str
    inputs: Sequence[NDArray[Any]]
    attrs: Mapping[str, Any]
    needs: Sequence[bool]
    literals: Sequence[bool] = ()

    def describe(self, phase: str) -> str:
        inputs = [f"{x.dtype.name}{[*x.shape]}" for x in self.inputs]
        attrs = [f"{name}={text}" for name, text in in_words(self.attrs).items()]
        wanted = f" by inputs {[at for at, need in enumerate(self.needs) if need]}"
        return f"{self.op}({', '.join(inputs + attrs)}){wanted if phase == 'backward' else ''}"

    def size(self, phase: str) -> str:
        return size_label([x.shape for x in self.inputs], digest(self.describe(phase)))


def given_attrs(plan: Any) -> dict[str, Any]:
    """A call's attributes in their normal form, but for those that have their defaults."""
    return {k: v for k, v in plan.attrs.items() if repr(v) != repr(plan.op.attrs[k])}


def in_words(attrs: Mapping[str, Any]) -> dict[str, str]:
    return {name: stable_repr(value) for name, value in attrs.items()}


def stable_repr(value: object) -> str:
    """Without addresses, which differ in each process."""
    return re.sub(r" at 0x\w+", "", repr(value))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def save(source: object, folder: Path) -> str:
    """`folder` is the run's own, which only its user can read or write."""
    path = folder / f"{len([*folder.glob('*.call')])}.call"
    path.write_bytes(pickle.dumps(source))
    return str(path)


def load(path: str) -> Any:
    return pickle.loads(Path(path).read_bytes())
