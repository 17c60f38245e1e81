"""Answers a program that runs the suite in another process, and so cannot ask the registry."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import Any

import plugrad as pg
from plugrad.errors import InvalidArgumentError, PlugradError, UnimplementedError
from plugrad.extend import Device

from . import calls, selection
from .arguments import typical_dtype
from .calls import OpCall
from .cases import OP_PASSES, Case, size_label
from .internals import execution, loading, placement, registry


def answer(asked: Mapping[str, Any]) -> dict[str, Any]:
    """The cases that are asked for, what is installed, and a message for each bad choice."""
    listing = _Listing(asked)
    if listing.devices and (listing.dtypes or not asked["dtypes"]):
        listing.fill()
    # After the selection, since a plugin may fail only when it is asked for a kernel.
    listing.problems += [
        f"Plugin {info.name!r} was left out, and is not measured: {info.reason.rstrip('.')}. "
        f"Mend it, or set PLUGRAD_DISABLE={info.name}."
        for info in loading.manager.infos.values()
        if info.status == "failed"
    ]
    packages = [info.distribution for info in registry.current().plugins if info.distribution]
    packages.append(metadata.distribution("numpy"))
    devices = {
        d.name: {"hardware": str(d.hardware), "driver": str(d.driver)} for d in listing.devices
    }
    backends, ops = {d.backend for d in listing.devices}, {op.name for op in listing.ops}
    suppliers = [
        info.distribution.name
        for info in registry.current().plugins
        if info.distribution and (backends & {*info.backends} or ops & {*info.ops})
    ]
    return {
        "suppliers": suppliers,
        "cases": [*listing.cases.values()],
        "problems": [*dict.fromkeys(listing.problems)],
        "installed": {"devices": devices, "plugins": {p.name: p.version for p in packages}},
    }


class _Listing:
    def __init__(self, asked: Mapping[str, Any]) -> None:
        self.cases: dict[Case, dict[str, Any]] = {}
        self.problems: list[str] = []
        self._asked, self._folder = asked, Path(asked["folder"])
        self.devices = self._each_known(placement.find_device, asked["devices"] or pg.devices())
        self.dtypes = [dtype.name for dtype in self._each_known(pg.as_dtype, asked["dtypes"])]
        self.ops = self._each_known(registry.current().op, asked["ops"])
        for device, dtype in product(self.devices, self.dtypes):
            self._has(device, dtype)

    def _each_known(self, find: Callable[[str], Any], names: Iterable[str]) -> list[Any]:
        known = []
        for name in names:
            with self._noting():
                known.append(find(name))
        return list(dict.fromkeys(known))

    @contextmanager
    def _noting(self, what: str = "") -> Iterator[None]:
        """A user's own code may raise anything."""
        try:
            yield
        except (Exception, SystemExit) as error:
            kind = "" if isinstance(error, PlugradError) else f"{type(error).__name__}: "
            self.problems.append(f"{what}{kind}{error}")

    def _has(self, device: Device, dtype: str, what: str = "") -> bool:
        if not (has := pg.as_dtype(dtype) in device.dtypes):
            known = ", ".join(each.name for each in device.dtypes)
            self.problems.append(f"{what}{device.name} has no {dtype}. It has {known}.")
        return has

    def fill(self) -> None:
        asked = self._asked
        if asked["models"]:
            self._add_models()
        if asked["shapes"] and self.ops:
            self._add_shapes()
        elif asked["kernels"]:
            self._add(c for d in self.devices for c in selection.kernel_cases(d, self.dtypes))
        elif self.ops or not (asked["ops"] or asked["models"]):
            self._add_selection()

    def _add(
        self, cases: Iterable[Case], about: str | None = None, source: str = "", models: Any = None
    ) -> None:
        for case in cases:
            text = selection.describe(case) if about is None else about
            entry = self.cases.setdefault(case, {"name": case.name, "models": {}})
            entry.update(version=selection.version(case, text), about=text, source=source)
            entry["models"].update(models or {})

    def _add_selection(self) -> None:
        names, asked = [op.name for op in self.ops], self._asked
        cases = selection.select(
            self.devices, names, full=asked["full"], also=asked["also"], dtypes=self.dtypes
        )
        self._add(cases)
        for op, dtype in product(self.ops, self.dtypes):
            is_held = any(pg.as_dtype(dtype) in device.dtypes for device in self.devices)
            if is_held and not any((c.subject, c.dtype) == (op.name, dtype) for c in cases):
                takes = ", ".join(each.name for each in op.dtypes)
                why = "has no sample in" if dtype in op.dtypes else f"takes {takes}, and not"
                self.problems.append(f"{op.name} {why} {dtype}.")

    def _add_shapes(self) -> None:
        from .shapes import call_of, parse_attrs, parse_shapes

        for op, text in product(self.ops, self._asked["shapes"]):
            for dtype in self.dtypes or [typical_dtype(op)]:
                with self._noting(what := f"--shape {text} for {op.name}: "):
                    call = call_of(op, dtype, parse_shapes(text), parse_attrs(self._asked["attrs"]))
                    given = {pg.as_dtype(x.dtype).name for x in call.inputs}
                    if self.dtypes and (call.dtype != dtype or dtype not in given):
                        raise InvalidArgumentError(f"no input would take --dtype {dtype}.")
                    # A --dtype that a device lacks has been named already.
                    note = "" if self.dtypes else what
                    kinds = sorted({*(x.dtype for x in parse_shapes(text) if x.dtype), call.dtype})
                    fit = [d for d in self.devices if all(self._has(d, k, note) for k in kinds)]
                    self._add_call(call, fit)

    def _add_call(self, call: OpCall, devices: Sequence[Device], models: Any = None) -> None:
        op, source = registry.current().op(call.op), calls.save(call, self._folder)
        dtypes = tuple(pg.as_dtype(x.dtype) for x in call.inputs)
        for device in devices:
            route = next(execution.routes(op, device, dtypes), None)
            on_host = route is not None and route.kind == "host"
            for phase in OP_PASSES[: 1 + (any(call.needs) and selection.has_gradient(call.op))]:
                size = call.size(phase)
                case = Case(device.name, call.op, phase, size, call.dtype, on_host=on_host)
                self._add([case], call.describe(phase), source, models)

    def _add_models(self) -> None:
        from .models import Model

        asked = self._asked
        choices = product(asked["models"], asked["shapes"] or [""], self.dtypes or [""])
        for model in (Model(*each) for each in dict.fromkeys(choices)):
            with self._noting(what := f"--model {model.path}: "):
                self._add_model(model, what)

    def _add_model(self, model: Any, what: str) -> None:
        from .models import survey

        try:
            with pg.device("cpu"):  # So that every device gets the same calls and values.
                found = survey(model)
        except UnimplementedError:  # It may use an op that only a device has a kernel for.
            with pg.device(self.devices[-1].name):
                found = survey(model)
        floats = [c.dtype for c, _ in found.calls if pg.as_dtype(c.dtype).is_floating]
        dtype = model.dtype or max(floats or [found.calls[0][0].dtype], key=floats.count)
        note = "" if model.dtype else what
        fit = [d for d in self.devices if self._has(d, dtype, note)]
        inputs = ", ".join(f"{x.dtype.name}{[*x.shape]}" for x in found.inputs)
        about = f"{model.name}({inputs})"
        size = size_label([x.shape for x in found.inputs], calls.digest(about))
        phases = ["eager_forward", "function_forward", *["eager", "function"] * found.learns]
        cases = [Case(d.name, model.name, phase, size, dtype) for d in fit for phase in phases]
        if any(case in self.cases for case in cases):
            raise InvalidArgumentError(f"another model is called {about} too. Rename one.")
        source = calls.save((model, found.by_inputs), self._folder)
        self._add(cases, about + model.identity(), source)
        is_alone = len(self._asked["shapes"]) < 2 and len(self.dtypes) < 2
        for call, count in found.calls:
            self._add_call(call, fit, {model.name if is_alone else about: count})
