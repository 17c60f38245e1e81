"""Holds the stand-in against the installed CuPy.

The backend runs over the stand-in, which offers nothing else. So whatever the backend uses of
CuPy is checked here: each name, parameter and dtype.
"""

import importlib
import inspect
import re
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

import plugrad as pg
from plugrad_core.host import placement
from plugrad_devices.cuda import discovery
from support import cupy_stand_in
from support.cupy_stand_in import arrays
from support.requirements import need_module

pytestmark = pytest.mark.filterwarnings("ignore:CUDA path could not be detected")
Parameter = inspect.Parameter


@pytest.fixture(scope="module")
def real():
    return need_module("cupy")


def pairs(ours, theirs, path):
    """Each name of the stand-in, with both objects."""
    for name, member in vars(ours).items():
        special = isinstance(ours, type) and name.endswith("__") and name != "__init__"
        if name.startswith("_") and not (special and isinstance(member, property | type(pairs))):
            continue
        assert hasattr(theirs, name), f"{path}.{name} is not in CuPy"
        yield f"{path}.{name}", member, getattr(theirs, name)
        is_class = isinstance(member, type) and not issubclass(member, Exception)
        if is_class or isinstance(member, SimpleNamespace):
            yield from pairs(member, getattr(theirs, name), f"{path}.{name}")


def parameters_of(function, name):
    """From the signature, or from the one that Cython writes at the head of the docstring."""
    with suppress(ValueError, TypeError):
        found = list(inspect.signature(function).parameters.values())
        if found and found[0].kind is not Parameter.VAR_POSITIONAL:
            return found
    head = re.match(rf"\s*(?:\w+\.)?{name}\((.*)\)", function.__doc__ or "")
    if head is None:
        return None
    found, kind = [], Parameter.POSITIONAL_OR_KEYWORD
    for text in filter(None, map(str.strip, head[1].replace("\\", "").split(","))):
        if text.startswith("*") or text == "/":
            kind = kind if text == "/" else Parameter.KEYWORD_ONLY
            continue
        default = None if "=" in text else Parameter.empty
        found.append(Parameter(text.split("=")[0].split(":")[0].split()[-1], kind, default=default))
    return found


def everything():
    for path, module in cupy_stand_in.modules.items():
        with pytest.MonkeyPatch.context() as patch:  # cupyx imports cuBLAS, which may be missing.
            patch.setitem(vars(importlib.import_module("cupy.cuda")), "cublas", None)
            theirs = importlib.import_module(path)
        yield from pairs(module, theirs, path)


def test_every_function_takes_the_same_parameters_in_cupy(real):
    checked = 0
    for path, ours, theirs in everything():
        name = path.rpartition(".")[2]
        if isinstance(ours, type) and issubclass(ours, Exception):
            assert set(ours.__bases__) <= set(theirs.__mro__), path
            continue
        is_operator = name.endswith("__") and name != "__dlpack__"
        if (
            is_operator
            or name == "ndarray"
            or not (inspect.isfunction(ours) or isinstance(ours, type))
        ):
            continue
        used = [
            each
            for each in inspect.signature(ours).parameters.values()
            if each.name != "self" and each.kind is not each.VAR_POSITIONAL
        ]
        if not used:
            continue
        offered = parameters_of(theirs, name)
        assert offered is not None, f"{path} has no signature"
        offered = [each for each in offered if each.name != "self"]
        for place, each in enumerate(used):
            if each.kind is each.KEYWORD_ONLY:
                assert each.name in [other.name for other in offered], (path, each)
            else:
                assert offered[place].name == each.name, (path, each)
        required = {each.name for each in offered if each.default is each.empty}
        assert required - {"args", "kwargs"} <= {each.name for each in used}, path
        checked += 1
    assert checked >= 25


def test_every_ufunc_gives_the_same_dtype_in_cupy(real):
    for path, ours, theirs in everything():
        if not isinstance(ours, arrays.ufunc):
            continue
        assert isinstance(theirs, real.ufunc), path
        loops = dict(loop.split("->") for loop in reversed(theirs.types))
        kinds = "?" if "logical" in path else "fd"
        kinds += "Bil" if ours.name in INTEGER_UFUNCS else ""
        for kind in kinds:
            result = ours(*[arrays.new(np.ones(1, kind))] * theirs.nin)
            # Comparisons of integers share the loops of wider ones.
            loop = loops.get(kind * theirs.nin) or loops["q" * theirs.nin]
            assert np.dtype(loop) == result.dtype, (path, kind)


INTEGER_UFUNCS = """
    absolute add equal greater greater_equal less less_equal maximum minimum multiply
    negative not_equal sign square subtract
""".split()  # noqa: SIM905


def test_cupy_has_bfloat16_where_the_backend_claims_it(real):
    kind = pg.bfloat16.dtype.char
    assert f"{kind}->{kind}" in real._core.elementwise_copy.types


def test_cupy_allocates_from_its_default_pool_and_reads_the_switch_for_headers(real):
    assert real.cuda.get_allocator() == real.get_default_memory_pool().malloc
    assert "'CUPY_NVRTC_USE_PCH'" in inspect.getsource(real.cuda.compiler)


def test_the_real_cupy_opens_or_gives_a_reason(real):
    """With no GPU, this passes through CuPy's own error."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(discovery, "has_driver", lambda: True)
        patch.setattr(placement, "_opened", {})
        _, devices, reason = placement.open_backend("cuda")
    assert devices or re.match(r"CUDA does not start \(cudaError\w+", reason)
