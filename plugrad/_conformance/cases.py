"""The conformance cases: listing them from the registry, and running one."""

import os
import shlex
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from plugrad._conformance import declared
from plugrad._conformance.device_checks import DEVICE_CHECKS
from plugrad._conformance.diagnosis import diagnosis, hint
from plugrad._conformance.expected import matches, read_patterns
from plugrad._conformance.function_check import has_compiler, is_replayed_in_full
from plugrad._conformance.op_checks import CHECKS, Check
from plugrad._conformance.quick import has_own_compiler, is_handwritten, quick_cases
from plugrad._conformance.rewrites import rewrites
from plugrad._conformance.training import MODELS, training
from plugrad._conformance.trial import (
    CRASHES,
    ConformanceError,
    InaccurateError,
    InapplicableError,
    Trial,
    UncheckedError,
    fallback,
    in_words,
)
from plugrad._conformance.variants import PLAIN, VARIANTS, Variant, input_dtypes, usual_dtype
from plugrad_core.engine import scope
from plugrad_core.extend import Device, DType, Op, Sample, dtypes
from plugrad_core.host import placement, registry
from plugrad_core.host.loading import PluginInfo, manager
from plugrad_core.types.errors import InvalidArgumentError, NotFoundError, PluginError

DEVICE = "device"
"""Stands in place of an op's name in the cases that check the device itself."""

Body = Callable[[list[str]], None]
"""Runs a case, and appends to its argument how the device ran the op."""


class Result(NamedTuple):
    """`status` is passed, failed, expected (a failure that is listed as such) or unchecked."""

    status: str
    route: str = ""
    message: str = ""
    error: BaseException | None = None


@dataclass(frozen=True)
class Case:
    """One check of one op on one device. Get them from `conformance_cases`.

    Attributes:
        id: Such as `Exp/values/float32/tiny`: the op, the check, the dtype and the kind of input.
        device: The device's name.
    """

    id: str
    device: str
    _body: Body = field(repr=False, compare=False)
    _expected: bool = field(default=False, repr=False)

    def __str__(self) -> str:
        return f"{self.device}/{self.id}"

    @property
    def command(self) -> str:
        """The shell command that runs this case alone."""
        return shlex.join(["plugrad", "check", "--device", self.device, "--case", self.id])

    def run(self) -> None:
        """Raise an `AssertionError` if the case fails.

        For an expected failure, or a case that cannot be checked, raise `unittest.SkipTest`, which
        pytest reports as a skip.
        """
        from unittest import SkipTest

        status, _, message, error = self._result()
        if status == "failed":
            raise ConformanceError(f"{self}: {message}\nRerun it: {self.command}") from error
        if status != "passed":
            raise SkipTest(f"{'expected failure' if status == 'expected' else status}: {message}")

    def _result(self) -> Result:
        routes: list[str] = []
        status, message, caught = "passed", "", None
        with (
            fallback("allow"),
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore", category=RuntimeWarning),
            scope.Changed(device=None),
        ):
            try:
                self._body(routes)
            except UncheckedError as error:
                status, message = "unchecked", str(error)
            except CRASHES as error:
                status, caught = "expected" if self._expected else "failed", error
                message = str(error) if isinstance(error, ConformanceError) else in_words(error)
                with suppress(*CRASHES):  # A deferred error must not reach the next case.
                    placement.synchronize(self.device)
        return Result(status, routes[0] if routes else "", message, caught)


def conformance_cases(
    device: str | None = None,
    *,
    plugin: str | None = None,
    ops: Collection[str] | None = None,
    expected_failures: str | os.PathLike[str] | None = None,
    quick: bool = False,
) -> list[Case]:
    """The cases of `plugrad check`, to run from a test suite.

        @pytest.mark.parametrize("case", conformance_cases("mydevice"), ids=str)
        def test_conformance(case):
            case.run()

    Args:
        device: By default all devices if `plugin` is given, and else the default device.
        plugin: Only this plugin's ops, and the ops that it gives a kernel or a rule.
        ops: Only these ops. `"device"` names the checks of the device itself.
        expected_failures: A file with a pattern of case ids on each line.
        quick: Only the cases of `plugrad check --quick`.
    """
    patterns = [] if expected_failures is None else read_patterns(expected_failures)
    devices = chosen_devices([] if device is None else [device], plugin)
    names = chosen_ops(devices, plugin, [ops] if isinstance(ops, str) else ops)
    return [case for d in devices for name in names for case in cases_of(name, d, patterns, quick)]


def chosen_devices(names: Sequence[str], plugin: str | None) -> list[Device]:
    if names:
        return list(dict.fromkeys(map(placement.find_device, names)))
    return [placement.default_device()] if plugin is None else placement.all_devices()


def chosen_ops(
    devices: Sequence[Device], plugin: str | None, ops: Collection[str] | None
) -> list[str]:
    """The names of the ops to check, among them `DEVICE`."""
    found = registry.current()
    for info in found.plugins:
        if any(device.backend in info.backends for device in devices):
            _warn_of_unused(info)
    names = [DEVICE, *found.op_names()] if plugin is None else _ops_of(plugin, devices)
    for name in ops or ():
        if name != DEVICE and name not in found.op_names():
            found.op(name)  # Raises, with the closest name.
        if name not in names:
            raise InvalidArgumentError(f"Plugin {plugin!r} has nothing for the op {name!r}.")
    return list(dict.fromkeys(names if ops is None else ops))


def _warn_of_unused(info: PluginInfo) -> None:
    """No case reaches such an entry, so the check would pass without it."""
    for text in registry.current().unused_entries(info):
        registry.warn_once(info, text)


def _ops_of(plugin: str, devices: Sequence[Device]) -> list[str]:
    found = registry.current()
    by_package = {i.distribution.name: i for i in manager.infos.values() if i.distribution}
    by_package.pop("plugrad", None)
    info = manager.infos.get(plugin) or by_package.get(plugin)
    if info is None:
        raise NotFoundError(
            f"No plugin is called {plugin!r}. The plugins are: {', '.join(sorted(manager.infos))}."
        )
    if info.status != "loaded":
        raise PluginError(f"Plugin {plugin!r} is not loaded ({info.status}): {info.reason}")
    _warn_of_unused(info)

    def has_kernel(name: str) -> bool:
        try:
            op = found.op(name)
            calls = [(device, input_dtypes(op, dtype)) for device in devices for dtype in op.dtypes]
            return any(info.name in dict(found.kernels(op, *call)) for call in calls)
        except PluginError as clash:  # It is reported for the plugins that are part of it.
            return plugin in str(clash)

    names = [n for n in found.op_names() if n in info.ops or n in info.rules or has_kernel(n)]
    names = [DEVICE, *names] if info.backends else names
    if not names:
        listed = ", ".join(device.name for device in devices)
        raise InvalidArgumentError(f"Plugin {plugin!r} has no op, rule or kernel for {listed}.")
    return names


def cases_of(
    name: str, device: Device, expected: Sequence[str] = (), quick: bool = False
) -> list[Case]:
    """An op's cases on a device. There is always one, if only to say why there are no more."""
    try:
        bodies = list(
            _device_bodies(device, quick) if name == DEVICE else _op_bodies(name, device, quick)
        )
    except CRASHES as error:
        bodies = [("samples", partial(_raise, error))]
    ids = [f"{name}/{rest}" for rest, _ in bodies]
    return [
        Case(case_id, device.name, body, any(matches(case_id, pattern) for pattern in expected))
        for case_id, (_, body) in zip(ids, bodies, strict=True)
    ]


def _raise(error: BaseException, routes: list[str]) -> None:
    raise error


def _claimed(device: Device) -> list[DType]:
    """Strings are constants on the host, so there is nothing to check."""
    checked = dict.fromkeys((*dtypes.ALL_DTYPES, *dtypes.EVERY_DTYPE))
    return [d for d in checked if d in device.dtypes and d is not dtypes.string]


def _device_bodies(device: Device, quick: bool) -> Iterator[tuple[str, Body]]:
    def run(check: Callable[[Device, DType], None], dtype: DType, routes: list[str]) -> None:
        with scope.Changed(device=device):
            check(device, dtype)

    for name, check in DEVICE_CHECKS.items():
        for dtype in _claimed(device) if name == "round-trip" else [dtypes.float32]:
            yield f"{name}/{dtype}", partial(run, check, dtype)
    models = ["mlp"] if quick and not has_own_compiler(device) else list(MODELS)
    for dtype in (each for each in _claimed(device) if each in dtypes.FLOATS):
        if not dtype._is_half and has_compiler(device):
            yield f"rewrites/{dtype}", partial(run, rewrites, dtype)
        for name, compiled in product(models, (False, True)):
            body = partial(run, partial(training, MODELS[name], compiled), dtype)
            yield f"{'compiled-' * compiled}training/{dtype}/{name}", body


def _op_bodies(name: str, device: Device, quick: bool) -> Iterator[tuple[str, Body]]:
    op = registry.current().op(name)
    if op.stateful:
        raise UncheckedError("it is stateful, so two calls need not agree")
    # The usual dtype comes first, since the first case gives the op's route.
    usual = usual_dtype(op)
    taken = sorted((d for d in _claimed(device) if d in op.dtypes), key=lambda d: d is not usual)
    if not taken:
        raise UncheckedError(f"{device} has none of its dtypes")
    taken = [dtype for dtype in taken if _samples(op, dtype, PLAIN)]
    if not taken:
        raise UncheckedError("it has no samples. Give the op a `samples` function")
    count = quick_cases(op, device) if quick else lambda check, dtype, variant: None
    by_hand = is_handwritten(op, device)
    for dtype, variant in product(taken, [v for v in VARIANTS if by_hand or not v.costly]):
        checks = [
            (check, most)
            for check in (CHECKS if variant.is_for(op, dtype) else ())
            if (most := count(check.name, dtype, variant)) != 0
            and check.wanted(op, device, dtype, variant)
        ]
        if checks and not _is_void(op, dtype, variant):
            for check, most in checks:
                body = partial(_run_check, check, most, op, device, dtype, variant)
                yield f"{check.name}/{dtype}/{variant.name}", body


def _samples(op: Op, dtype: DType, variant: Variant, draw: int | None = 0) -> list[Sample]:
    try:
        with np.errstate(all="ignore"):
            return variant.samples(op, dtype, draw)
    except CRASHES as error:
        kind = ConformanceError if variant.valid else UncheckedError
        raise kind(f"its samples cannot be drawn: {in_words(error)}") from error


def _is_void(op: Op, dtype: DType, variant: Variant) -> bool:
    with suppress(UncheckedError):  # The case itself reports it.
        return variant.may_be_void and not _samples(op, dtype, variant, draw=None)
    return False


def _run_check(
    check: Check,
    most: int | None,
    op: Op,
    device: Device,
    dtype: DType,
    variant: Variant,
    routes: list[str],
) -> None:
    samples = _samples(op, dtype, variant)[:most]
    if check.name == "function" and not (variant.costly or is_replayed_in_full(op, dtype)):
        samples = samples[:1]
    if check.name in ("values", "function") and variant.name != "huge":
        samples += declared.uncuttable(op, declared.precision(device), samples)
    unchecked: UncheckedError | None = None
    idle: UncheckedError | None = UncheckedError("it has no samples of this size")
    others = iter(_samples(op, dtype, variant, draw=1) if variant.twice else ())
    for sample in samples:
        trial = Trial(op, device, variant, sample, routes, next(others, None))
        try:
            check.run(trial)
            idle = None
        except InapplicableError as error:
            idle = idle and error
        except UncheckedError as error:
            unchecked = unchecked or error
        except CRASHES as error:
            problem = str(error) if isinstance(error, AssertionError) else in_words(error)
            problem += diagnosis(trial)
            if isinstance(error, InaccurateError):
                problem += hint(trial, dtype, check.run)
            raise ConformanceError(f"{op.name}({sample}): {problem}") from error
    if reason := unchecked or idle:
        raise reason
