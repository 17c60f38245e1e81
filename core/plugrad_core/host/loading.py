"""The plugin manager: loads entry points one at a time, and leaves out plugins that are broken."""

import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from types import FrameType, ModuleType
from typing import Any

import pluggy

from plugrad_core.host import hookspecs
from plugrad_core.host.plugin import Plugin, script
from plugrad_core.host.spelling import closest
from plugrad_core.types import caches, locations
from plugrad_core.types.devices import Backend
from plugrad_core.types.errors import PluginError, PluginWarning
from plugrad_core.types.locks import Lock
from plugrad_core.types.ops import Op, Rule

BUILT_IN, PLUGIN, SCRIPT = range(3)
"""Precedence: the higher wins."""

HOOKS = [name for name in vars(hookspecs) if name.startswith("plugrad_")]

lock = Lock()


@dataclass
class PluginInfo:
    """What is known of one plugin, loaded or not.

    `module` is its entry point's. `decorated` holds what it gave to the decorators for scripts.
    `told` holds the warnings that have been given about its unused entries.
    """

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
    module: ModuleType | None = None
    decorated: Plugin | None = None
    told: set[str] = field(default_factory=set)

    @property
    def parts(self) -> list[object]:
        """What pluggy knows it as."""
        return [self.plugin] if self.decorated is None else [self.plugin, self.decorated]

    def has(self, plugin: object) -> bool:
        return any(part is plugin for part in self.parts)

    def declared(self, name: str) -> list[Any]:
        """The values of `plugrad_api` or the like, on the plugin and on its module."""
        return [getattr(each, name) for each in (self.module, self.plugin) if hasattr(each, name)]


class Manager(pluggy.PluginManager):
    """pluggy's manager, which also drops the caches and undoes a registration that fails."""

    def __init__(self) -> None:
        super().__init__("plugrad")
        self.add_hookspecs(hookspecs)
        self.infos: dict[str, PluginInfo] = {}
        self._waiting: list[metadata.EntryPoint] | None = None
        self.collecting: set[str] = set()

    @cached_property
    def _points(self) -> list[metadata.EntryPoint]:
        points = metadata.entry_points(group="plugrad")
        return sorted(points, key=lambda point: (_tier(point), point.name, point.value))

    @cached_property
    def _decorated(self) -> dict[str, Plugin]:
        """By the module of an entry point, what it gives to the decorators for scripts."""
        return {_module(point): Plugin() for point in self._points if _tier(point) == PLUGIN}

    def being_imported(self) -> Plugin | None:
        """Where those decorators register, if their caller is the import of an installed plugin."""
        for name in _running_modules(sys._getframe()):
            for module in sorted(self._decorated, key=len):
                if f"{module}.".startswith(f"{name}."):
                    return self._decorated[module]
        return None

    def register(self, plugin: object, name: str | None = None) -> str | None:
        with lock:
            if self.is_registered(plugin):
                raise PluginError(f"Plugin {self.get_name(plugin)!r} is registered already.")
            if name is None:
                name = str(getattr(plugin, "__name__", type(plugin).__name__))
                name += f"-{id(plugin):x}" if self.has_plugin(name) else ""
            if self.has_plugin(name):
                raise PluginError(f"Another plugin is called {name!r}. Give this one another name.")
            if isinstance(plugin, type):
                raise PluginError(f"{plugin.__name__} is a class, and a plugin is an instance")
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
                        self._withdraw(info)
                    return info.plugin
            return None

    def _withdraw(self, info: PluginInfo) -> None:
        for part in info.parts:
            super().unregister(part)
        caches.drop()

    def load(self) -> bool:
        """Load the installed plugins that are still to load. Returns whether none is left."""
        if self._waiting is None:
            self.register(script, "script")
            self.infos["script"].tier = SCRIPT
            self._waiting = self._points
            self._check_disabled()
        # A plugin that runs an op while it is imported comes back here, so each leaves the list
        # before it loads. One that the user is importing right now must wait its turn.
        while point := next((p for p in self._waiting if not _is_being_imported(p)), None):
            self._waiting = [other for other in self._waiting if other is not point]
            try:
                self._load(point)
            except KeyboardInterrupt:  # The program may go on, as a notebook does.
                self._waiting.insert(0, point)
                raise
        return not self._waiting

    def _check_disabled(self) -> None:
        """Warn of likely typos in PLUGRAD_DISABLE. It may name plugins that are not installed."""
        names = {point.name for point in self._points}
        for given in sorted(name for name in _disabled() - names if name and "@" not in name):
            bare = given.lower().replace("_", "-").removeprefix("plugrad-")
            for meant in closest(bare, names - _disabled(), 0.8):
                locations.warn(
                    f"PLUGRAD_DISABLE has {given!r}, and no plugin is called that. Did you mean "
                    f"{meant!r}? `plugrad plugins` lists the names.",
                    PluginWarning,
                )

    def _load(self, point: metadata.EntryPoint) -> None:
        name = point.name
        first = next(other for other in self._points if other.name == name)
        if (name in self.infos or first is not point) and point.dist is not None:
            name = f"{name}@{point.dist.name}"
        info = PluginInfo(name, _tier(point), point.dist)
        if {name, point.name} & _disabled() or self.is_blocked(point.name):
            info.status, info.reason = "disabled", "named in PLUGRAD_DISABLE"
            self.infos[name] = info
            return
        try:
            if not _module(point):
                raise PluginError(f"its entry point {point.value!r} is not `module:object`")
            info.plugin = point.load()
            if self.is_registered(info.plugin):
                return
            info.module = sys.modules.get(point.module)
            _check_api(info)  # First, since another version may explain any other fault.
            self.register(info.plugin, name)
        except (Exception, SystemExit) as error:
            self._leave_out(info, error)
            return
        decorated = self._decorated.pop(point.module, None)
        if decorated and (decorated._ops or decorated._rules or decorated._kernels):
            info.decorated = decorated
            super().register(decorated, f"{name}:decorated")
        self.infos[name] = info
        self._check_reach(info)

    def _check_reach(self, info: PluginInfo) -> None:
        """An entry point that ends in `:plugin` does not reach the hooks of the module itself."""
        module = info.module
        if module is None or self.is_registered(module):
            return
        for hook in HOOKS:
            function = vars(module).get(hook)
            if (
                hasattr(function, "plugrad_impl")
                and function != getattr(info.plugin, hook, None)
                and not any(point.value == module.__name__ for point in self._points)
            ):
                locations.warn(
                    f"Plugin {info.name!r} is one object of its module, so {module.__name__}.{hook}"
                    f" is never called. Add an entry point for {module.__name__!r} itself.",
                    PluginWarning,
                )

    def collect(self) -> list[PluginInfo]:
        """Ask each loaded plugin for its entries, and return those that answered properly."""
        for info in list(self.infos.values()):
            # A hook that runs an op comes back here.
            if info.status == "loaded" and info.name not in self.collecting:
                self.collecting.add(info.name)
                try:
                    self._collect(info)
                except (Exception, SystemExit) as error:
                    self.expel(info, error)
                finally:
                    self.collecting.discard(info.name)
        return [info for info in self.infos.values() if info.status == "loaded"]

    def expel(self, info: PluginInfo, error: BaseException) -> None:
        """Leave out a plugin that is loaded, because of `error`."""
        if info.status == "loaded":
            self._withdraw(info)
            self._leave_out(info, error)

    def _answers(self, plugin: object) -> dict[str, Any]:
        """For each hook that `plugin` implements, its answer if the hook takes no arguments."""
        answers: dict[str, Any] = {}
        for caller in self.get_hookcallers(plugin) or ():
            for impl in (i for i in caller.get_hookimpls() if i.plugin is plugin):
                if caller.spec is None and not impl.optionalhook:
                    nearest = closest(caller.name, HOOKS, 0)[0]
                    raise PluginError(f"there is no hook {caller.name}; did you mean {nearest}?")
                collects = caller.spec is not None and not caller.spec.argnames
                answers[caller.name] = impl.function() if collects else None
        for name in (n for n in dir(plugin) if n.startswith("plugrad_") and n not in answers):
            if name in HOOKS:
                raise PluginError(f"its {name} lacks the mark @plugrad.extend.hookimpl")
            member = getattr(plugin, name, None)
            if callable(member) and not hasattr(member, "plugrad_impl"):
                for near in closest(name, set(HOOKS) - set(answers), 0.9):
                    raise PluginError(
                        f"its {name} is no hook; did you mean {near}, marked with "
                        "@plugrad.extend.hookimpl?"
                    )
        return answers

    def _collect(self, info: PluginInfo) -> None:
        _check_api(info)
        answered = [self._answers(part) for part in info.parts]
        if not any(answered):
            for name, value in getattr(info.plugin, "__dict__", {}).items():
                if isinstance(value, Plugin):
                    raise PluginError(f"it implements no hook; end its entry point in ':{name}'")
            raise PluginError("it implements no hook; mark each with @plugrad.extend.hookimpl")

        def listed(hook: str, kind: type) -> list[Any]:
            return [item for each in answered for item in _listed(each.get(hook), kind, hook)]

        rules: dict[str, Any] = {}
        for given in (each.get("plugrad_gradients") for each in answered):
            if not isinstance(given, Mapping | None):
                raise PluginError(f"plugrad_gradients must return a dict, not {given!r:.80}")
            rules.update(given or {})
        _listed(rules, str, "The keys from plugrad_gradients")
        marked = listed("plugrad_non_differentiable", str)
        ops, backends = listed("plugrad_ops", Op), listed("plugrad_backends", Backend)
        if both := set(rules) & set(marked):
            raise PluginError(f"it gives {sorted(both)} a rule and marks them non-differentiable")
        if len({op.name for op in ops}) < len(ops):
            raise PluginError("it defines two ops of one name")
        given = {name: r if isinstance(r, Rule) else Rule(r) for name, r in rules.items()}
        # Other threads may be reading these, so each is replaced whole.
        info.rules, info.ops = {**given, **dict.fromkeys(marked)}, {op.name: op for op in ops}
        info.backends = {backend.name: backend for backend in backends}
        declared = info.declared("plugrad_overrides")
        info.overrides = frozenset().union(
            *(_listed(d, str, "plugrad_overrides") for d in declared)
        )

    def _leave_out(self, info: PluginInfo, error: BaseException) -> None:
        info.status = "failed"
        plain = isinstance(error, PluginError)
        info.reason = str(error) if plain else f"{type(error).__name__}: {error}"
        self.infos[info.name] = info
        way_out = "Fix it, or do not register it."
        if info.distribution is not None:
            way_out = (
                f"Update or uninstall {info.distribution.name}, or set PLUGRAD_DISABLE={info.name}."
            )
        locations.warn(
            f"Plugin {info.name!r} was left out: {info.reason.rstrip('.')}. {way_out}",
            PluginWarning,
        )


def _disabled() -> set[str]:
    return set(map(str.strip, os.environ.get("PLUGRAD_DISABLE", "").split(",")))


def _check_api(info: PluginInfo) -> None:
    for api in info.declared("plugrad_api"):
        if api != hookspecs.API_VERSION:
            raise PluginError(
                f"it asks for plugin API {api!r}, and this plugrad has {hookspecs.API_VERSION}"
            )


def _module(point: metadata.EntryPoint) -> str:
    """The module's name, or nothing if the entry point is malformed."""
    return point.module if point.pattern.match(point.value) else ""


def _tier(point: metadata.EntryPoint) -> int:
    return BUILT_IN if _module(point).partition(".")[0] in _BUILT_IN_PACKAGES else PLUGIN


# Known by package, since reading a distribution's name parses all of its metadata.
_BUILT_IN_PACKAGES = ("plugrad", "plugrad_ops", "plugrad_devices")


def _running_modules(*frames: FrameType) -> list[str]:
    """The modules whose import has led to these frames.

    A user may import a plugin's module before any op has run, and then plugrad is not there to see
    that import start. The stack is Python's one documented sign of it.
    """
    stack = [frame for top in frames for frame, _ in traceback.walk_stack(top)]
    return [f.f_globals.get("__name__", "") for f in stack if f.f_code.co_name == "<module>"]


def _is_being_imported(point: metadata.EntryPoint) -> bool:
    """Whether its module is still running, or else waits for a package above it that is."""
    name = _module(point)
    while name and name not in sys.modules:
        name = name.rpartition(".")[0]
    return bool(name) and name in _running_modules(*sys._current_frames().values())


def _listed(answer: Any, kind: type, what: str) -> list[Any]:
    if answer is None:
        return []
    if isinstance(answer, Iterable) and not isinstance(answer, str):
        items = answer = list(answer)
        if all(isinstance(item, kind) for item in items):
            return items
    raise PluginError(f"{what} must give a list of {kind.__name__}, not {answer!r:.80}")


manager = Manager()
script.being_imported = manager.being_imported


def plugin_manager() -> pluggy.PluginManager:
    """The pluggy manager. `register(obj)` and `unregister(obj)` take effect at the next op."""
    with lock:
        manager.load()
    return manager
