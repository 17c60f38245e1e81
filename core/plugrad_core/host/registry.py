"""Looks up ops, rules, kernels and backends by name, and settles precedence between plugins."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from plugrad_core.host import unused
from plugrad_core.host.loading import PluginInfo, lock, manager
from plugrad_core.host.plugin import script
from plugrad_core.host.spelling import suggestion
from plugrad_core.types import caches, locations
from plugrad_core.types.devices import Backend, Device
from plugrad_core.types.dtypes import DType
from plugrad_core.types.errors import NotFoundError, PluginError, PluginWarning
from plugrad_core.types.ops import Gradient, Kernel, Op, PreparedKernel
from plugrad_core.types.regions import CompilerKernel


class Registry:
    """The entries of the plugins that were loaded when it was made."""

    def __init__(self) -> None:
        self._generation = caches.generation
        self.plugins = manager.collect()
        self.hooked = len(manager.hook.plugrad_execute.get_hookimpls()) > 1
        self._owners: dict[str, PluginInfo] = {}
        self._unused: dict[str, dict[str, unused.Entry]] = {}
        self._gradients: dict[str, Gradient] = {}
        self._kernels: dict[tuple[Any, ...], list[tuple[str, Kernel]]] = {}

    def is_current(self) -> bool:
        """Whether it is complete, and no plugin has changed since it was made."""
        return self is _current and self._generation == caches.generation

    def op_names(self) -> list[str]:
        return sorted({name for info in self.plugins for name in info.ops})

    def owner(self, name: str) -> PluginInfo:
        """The plugin whose definition of an op is in force."""
        if name not in self._owners:
            owner = _winner([info for info in self.plugins if name in info.ops], "the op", name)
            if owner is None:
                hint = suggestion(str(name), {each: repr(each) for each in self.op_names()})
                absent = [
                    repr(i.name) for i in manager.infos.copy().values() if i.status != "loaded"
                ]
                raise NotFoundError(
                    f"No op is called {name!r}. {hint}".rstrip()
                    + " `plugrad ops` lists the ops. "
                    + (
                        f"`plugrad plugins` shows why these were left out: {', '.join(absent)}."
                        if absent
                        else "A plugin must be installed, or given to plugin_manager().register."
                    )
                )
            self._owners[name] = owner
        return self._owners[name]

    def op(self, name: str) -> Op:
        return self.owner(name).ops[name]

    def plugin_of(self, name: str) -> str:
        return self.owner(name).name

    def may_serve(self, name: str) -> Iterator[PluginInfo]:
        """Leaves out plugins whose entries were written for a definition that has been replaced."""
        owner = self.owner(name)
        beaten = [info for info in self.plugins if name in info.ops and info is not owner]
        for info in self.plugins:
            if not any(info is loser or info.tier <= loser.tier < owner.tier for loser in beaten):
                yield info

    def gradient(self, name: str) -> Gradient:
        if name not in self._gradients:
            offers = [info for info in self.may_serve(name) if name in info.rules]
            if info := _winner(offers, "the gradient of", name):
                self._gradients[name] = Gradient.of(info.rules[name], info.name)
            else:
                self._gradients[name] = self.own_gradient(name)
        return self._gradients[name]

    def own_gradient(self, name: str) -> Gradient:
        """The one that comes with the op's definition, whatever other plugins say."""
        owner = self.owner(name)
        if name in owner.rules:
            return Gradient.of(owner.rules[name], owner.name)
        return Gradient("decomposition" if self.op(name).decomposition else "missing")

    def kernels(
        self, op: Op, device: Device, dtypes: tuple[DType, ...]
    ) -> list[tuple[str, Kernel]]:
        """Every plugin's kernel for a call, best first: a kernel may leave it to the next."""
        key = (op, device, dtypes)
        if key not in self._kernels:
            self._warn_of_unused(op.name)
            with lock:  # Asking goes through pluggy's tables, which a registration changes.
                asked = {info.name: (info, op) for info in self.may_serve(op.name)}
                if op.numpy or op.expression:  # The others may still serve it from these fields.
                    nameless = replace(op, name="Redefined")
                    asked = {info.name: (info, nameless) for info in self.plugins} | asked
                offers = [
                    (info, kernel)
                    for info, shown in asked.values()
                    if (kernel := _ask_for_kernel(info, shown, device, dtypes)) is not None
                ]
            written = [info for info, kernel in offers if not isinstance(kernel, CompilerKernel)]
            _winner(written, f"a {device.backend} kernel for", op.name)
            offers.sort(
                key=lambda x: (_rank(x[0], op.name), x[0] in written, x[0].name), reverse=True
            )
            self._kernels[key] = [(info.name, kernel) for info, kernel in offers]
        return self._kernels[key]

    def backend_names(self) -> list[str]:
        ordered = sorted(self.plugins, key=lambda info: (info.tier, info.name))
        return list(dict.fromkeys(name for info in ordered for name in info.backends))

    def backend(self, name: str) -> tuple[PluginInfo, Backend] | None:
        info = _winner(
            [info for info in self.plugins if name in info.backends], "the backend", name
        )
        return None if info is None else (info, info.backends[name])

    def unused_entries(self, info: PluginInfo) -> "dict[str, unused.Entry]":
        """What is wrong with each of a plugin's entries that nothing will use."""
        if info.name not in self._unused:
            ranked = sorted(self.plugins, key=lambda each: each.tier)
            ops = {name: op for each in ranked for name, op in each.ops.items()}
            self._unused[info.name] = {
                e.text: e for e in unused.entries(info, ops, self.backend_names())
            }
            info.told &= self._unused[info.name].keys()
        return self._unused[info.name]

    def _warn_of_unused(self, name: str | None = None) -> None:
        """Warn of the unused entries that seem meant for the op `name`, or else of sure typos.

        A package's author hears of them from `plugrad check`, and its users need not.
        """
        if self is _current:  # Else a plugin that is still to load may have what they lack.
            for info in (info for info in self.plugins if info.distribution is None):
                for text, meant_for, sure in self.unused_entries(info).values():
                    if name in meant_for if name else sure:
                        warn_once(info, text)


def warn_once(info: PluginInfo, text: str) -> None:
    """Warn of one of a plugin's unused entries, unless that has been done."""
    if text not in info.told:
        info.told.add(text)
        locations.warn(f"Plugin {info.name!r} {text}", PluginWarning)


def _rank(info: PluginInfo, name: str) -> tuple[int, bool]:
    return info.tier, name in info.overrides


def _winner(offers: Iterable[PluginInfo], what: str, name: str) -> PluginInfo | None:
    ranked = sorted(offers, key=lambda info: _rank(info, name), reverse=True)
    best = sorted(info.name for info in ranked if _rank(info, name) == _rank(ranked[0], name))
    if len(best) > 1:
        raise PluginError(
            f"Plugins {' and '.join(map(repr, best))} both supply {what} {name!r}. Block one with "
            f"PLUGRAD_DISABLE={best[-1]}, or have just one declare plugrad_overrides = [{name!r}]."
        )
    return ranked[0] if ranked else None


def _ask_for_kernel(
    info: PluginInfo, op: Op, device: Device, dtypes: tuple[DType, ...]
) -> Kernel | None:
    """One plugin's answer, seen through any wrappers: pluggy alone would go by install order."""
    impls = manager.hook.plugrad_kernel.get_hookimpls()
    wrapping = [impl.plugin for impl in impls if impl.wrapper or impl.hookwrapper]
    if not any(info.has(impl.plugin) and not (impl.wrapper or impl.hookwrapper) for impl in impls):
        return None
    # Wrappers join one at a time, so that the right plugin is blamed for a failure.
    asked, kernel = [info], None
    for newcomer in [info, *(i for i in manager.infos.values() if any(map(i.has, wrapping)))]:
        asked.append(newcomer)
        others = [impl.plugin for impl in impls if not any(i.has(impl.plugin) for i in asked)]
        try:
            caller = manager.subset_hook_caller("plugrad_kernel", others)
            answer = caller(op=op, device=device, dtypes=dtypes)
            if not (answer is None or callable(answer) or isinstance(answer, PreparedKernel)):
                raise PluginError(f"plugrad_kernel must give a kernel or None, not {answer!r:.80}")
        except (Exception, SystemExit) as error:
            # This hook is asked about every op, so one that is broken would stop them all.
            manager.expel(newcomer, error)
            if newcomer is info:
                return None
        else:
            kernel = answer
    return kernel


_current: Registry | None = None


def current() -> Registry:
    """The registry for the plugins as they are now. The first call loads the installed ones."""
    global _current
    registry = _current
    if registry is None:
        with lock:
            complete = manager.load() and not manager.collecting
            registry = _current or Registry()
            if complete:
                _current = registry
                if not registry.is_current():  # Only now: a `Plugin` changes without the lock.
                    _current = None
    return registry


def _forget() -> None:
    global _current
    _current = None


caches.on_drop(_forget)
script.review = lambda: current()._warn_of_unused()
