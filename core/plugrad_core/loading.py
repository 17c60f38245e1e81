"""The plugin manager: loads entry points one at a time, and leaves out plugins that are broken."""

import os
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import pluggy

from plugrad_core import caches, hookspecs, locations
from plugrad_core.devices import Backend
from plugrad_core.errors import PluginError, PluginWarning
from plugrad_core.ops import Op, Rule
from plugrad_core.plugin import script

BUILT_IN, PLUGIN, SCRIPT = range(3)
"""Precedence: the higher wins."""

HOOKS = [name for name in vars(hookspecs) if name.startswith("plugrad_")]

lock = threading.RLock()


@dataclass
class PluginInfo:
    """What is known of one plugin, loaded or not."""

    name: str
    tier: int = PLUGIN
    distribution: metadata.Distribution | None = None
    plugin: object = None
    status: str = "loaded"  # Or "disabled" or "failed".
    reason: str = ""
    ops: dict[str, Op] = field(default_factory=dict)
    rules: dict[str, Rule | None] = field(default_factory=dict)
    backends: dict[str, Backend] = field(default_factory=dict)
    overrides: frozenset[str] = frozenset()


class Manager(pluggy.PluginManager):
    """pluggy's manager, which also drops the caches and undoes a registration that fails."""

    def __init__(self) -> None:
        super().__init__("plugrad")
        self.add_hookspecs(hookspecs)
        self.infos: dict[str, PluginInfo] = {}
        self._waiting: list[metadata.EntryPoint] | None = None

    def register(self, plugin: object, name: str | None = None) -> str | None:
        with lock:
            if self.is_registered(plugin):
                raise PluginError(f"Plugin {self.get_name(plugin)!r} is registered already.")
            if name is None:
                name = str(getattr(plugin, "__name__", type(plugin).__name__))
                name += f"-{id(plugin):x}" if self.has_plugin(name) else ""
            if self.has_plugin(name):
                raise PluginError(f"Another plugin is called {name!r}. Give this one another name.")
            try:
                registered = super().register(plugin, name)
            except Exception as error:
                if self.is_registered(plugin):
                    super().unregister(plugin)
                raise PluginError(" ".join(str(error).split())) from error
            if registered is not None:
                self.infos[name] = PluginInfo(name, plugin=plugin)
            caches.drop()
            return registered

    def unregister(self, plugin: object | None = None, name: str | None = None) -> Any:
        with lock:
            for info in list(self.infos.values()):
                if info.name == name or (plugin is not None and info.plugin is plugin):
                    del self.infos[info.name]
                    if info.status == "loaded":
                        super().unregister(info.plugin, info.name)
                    caches.drop()
                    return info.plugin
            return None

    def load(self) -> bool:
        """Load the installed plugins that are still to load. Returns whether none is left."""
        if self._waiting is None:
            self.register(script, "script")
            self.infos["script"].tier = SCRIPT
            points = metadata.entry_points(group="plugrad")
            self._waiting = sorted(
                points, key=lambda point: (_tier(point), point.name, point.value)
            )
        # A plugin that runs an op while it is imported comes back here, so each leaves the list
        # before it loads. One that the user is importing right now must wait its turn.
        while point := next((p for p in self._waiting if not _is_being_imported(p.module)), None):
            self._waiting = [other for other in self._waiting if other is not point]
            self._load(point)
        return not self._waiting

    def _load(self, point: metadata.EntryPoint) -> None:
        name = point.name
        if name in self.infos and point.dist is not None:
            name = f"{name} ({point.dist.name})"
        info = PluginInfo(name, _tier(point), point.dist)
        disabled = map(str.strip, os.environ.get("PLUGRAD_DISABLE", "").split(","))
        if point.name in disabled or self.is_blocked(point.name):
            info.status, info.reason = "disabled", "named in PLUGRAD_DISABLE"
            self.infos[name] = info
            return
        before = {key: dict(value) for key, value in vars(script).items() if type(value) is dict}
        try:
            info.plugin = point.load()
            if self.is_registered(info.plugin):
                return
            self.register(info.plugin, name)
        except (Exception, SystemExit) as error:
            vars(script).update(before)  # Undo any script decorators that ran before the failure.
            self._leave_out(info, error)
        self.infos[name] = info

    def collect(self) -> list[PluginInfo]:
        """Ask each loaded plugin for its entries, and return those that answered properly."""
        for info in list(self.infos.values()):
            if info.status == "loaded":
                try:
                    self._collect(info)
                except (Exception, SystemExit) as error:
                    self.expel(info, error)
        return [info for info in self.infos.values() if info.status == "loaded"]

    def expel(self, info: PluginInfo, error: BaseException) -> None:
        """Leave out a plugin that is loaded, because of `error`."""
        if info.status == "loaded":
            super().unregister(info.plugin, info.name)
            caches.drop()
            self._leave_out(info, error)

    def _collect(self, info: PluginInfo) -> None:
        api = getattr(info.plugin, "plugrad_api", 1)
        if api != hookspecs.API_VERSION:
            raise PluginError(
                f"it asks for plugin API {api!r}, and this plugrad has {hookspecs.API_VERSION}"
            )
        answers: dict[str, Any] = {}
        for caller in self.get_hookcallers(info.plugin) or ():
            for impl in (i for i in caller.get_hookimpls() if i.plugin is info.plugin):
                if caller.name not in HOOKS and not impl.optionalhook:
                    from difflib import get_close_matches

                    nearest = get_close_matches(caller.name, HOOKS, 1, 0)[0]
                    raise PluginError(f"there is no hook {caller.name}; did you mean {nearest}?")
                if caller.spec is not None and not caller.spec.argnames:
                    answers[caller.name] = impl.function()
        if not self.get_hookcallers(info.plugin):
            raise PluginError("it implements no hook; mark each with @plugrad.extend.hookimpl")

        rules = answers.get("plugrad_gradients") or {}
        if not isinstance(rules, Mapping):
            raise PluginError(f"plugrad_gradients must return a dict, not {rules!r}")
        _listed(rules, str, "The keys from plugrad_gradients")
        marked = _listed(
            answers.get("plugrad_non_differentiable"), str, "plugrad_non_differentiable"
        )
        ops = _listed(answers.get("plugrad_ops"), Op, "plugrad_ops")
        backends = _listed(answers.get("plugrad_backends"), Backend, "plugrad_backends")
        if both := set(rules) & set(marked):
            raise PluginError(f"it gives {sorted(both)} a rule and marks them non-differentiable")
        info.ops = {op.name: op for op in ops}
        if len(info.ops) < len(ops):
            raise PluginError("it defines two ops of one name")
        info.rules = {name: r if isinstance(r, Rule) else Rule(r) for name, r in rules.items()}
        info.rules.update(dict.fromkeys(marked))
        info.backends = {backend.name: backend for backend in backends}
        overrides = getattr(info.plugin, "plugrad_overrides", ())
        info.overrides = frozenset(_listed(overrides, str, "plugrad_overrides"))

    def _leave_out(self, info: PluginInfo, error: BaseException) -> None:
        info.status = "failed"
        plain = isinstance(error, PluginError)
        info.reason = str(error) if plain else f"{type(error).__name__}: {error}"
        self.infos[info.name] = info
        way_out = "Fix it, or do not register it."
        if info.distribution is not None:
            entry = info.name.partition(" (")[0]
            way_out = (
                f"Update or uninstall {info.distribution.name}, or set PLUGRAD_DISABLE={entry}."
            )
        locations.warn(
            f"Plugin {info.name!r} was left out: {info.reason.rstrip('.')}. {way_out}",
            PluginWarning,
        )


def _tier(point: metadata.EntryPoint) -> int:
    return BUILT_IN if point.module.partition(".")[0] in _BUILT_IN_PACKAGES else PLUGIN


# Known by package, since reading a distribution's name parses all of its metadata.
_BUILT_IN_PACKAGES = ("plugrad", "plugrad_ops", "plugrad_devices")


def _is_being_imported(module: str) -> bool:
    with suppress(KeyError, AttributeError):
        return bool(sys.modules[module].__spec__._initializing)  # type: ignore[union-attr]
    return False


def _listed(answer: Any, kind: type, what: str) -> list[Any]:
    if answer is None:
        return []
    if isinstance(answer, Iterable) and not isinstance(answer, str):
        items = answer = list(answer)
        if all(isinstance(item, kind) for item in items):
            return items
    raise PluginError(f"{what} must give a list of {kind.__name__}, not {answer!r:.80}")


manager = Manager()


def plugin_manager() -> pluggy.PluginManager:
    """The pluggy manager. `register(obj)` and `unregister(obj)` take effect at the next op."""
    with lock:
        manager.load()
    return manager
