"""Asks `plugrad_compile`: its wrappers through pluggy, and within them the rest by precedence."""

from collections.abc import Callable
from typing import Any

from plugrad_core.host import registry
from plugrad_core.host.loading import manager
from plugrad_core.types import locations
from plugrad_core.types.devices import Device
from plugrad_core.types.errors import PluginError, PluginWarning
from plugrad_core.types.regions import Region


class Compilers:
    """The hook's implementations for one trace. One that fails is not asked again."""

    def __init__(self) -> None:
        tiers = {info.name: info.tier for info in registry.current().plugins}
        self._all = manager.hook.plugrad_compile.get_hookimpls()
        impls = sorted(self._all, key=lambda i: (-tiers.get(i.plugin_name, 0), i.plugin_name))
        self._wrappers = [impl for impl in impls if impl.wrapper or impl.hookwrapper]
        self._plain = [impl for impl in impls if impl not in self._wrappers]

    def compile(self, region: Region, device: Device) -> tuple[Callable[..., Any] | None, str]:
        """A kernel or None, and the plugin that gave it."""
        answer: tuple[Any, str] = None, ""

        def best() -> Any:
            nonlocal answer
            for impl in self._plain[:]:
                if (kernel := self._ask([impl], [], region, device)) is not None:
                    answer = kernel, impl.plugin_name
                    return kernel
            return None

        if wrappers := self._wrappers[:]:
            kernel = self._ask(wrappers, [best], region, device)
            if self._wrappers:
                return answer if kernel is answer[0] else (kernel, wrappers[0].plugin_name)
        best()
        return answer

    def _ask(self, impls: list[Any], inner: list[Any], region: Region, device: Device) -> Any:
        others = [each.plugin for each in self._all if each not in impls]
        try:
            caller = manager.subset_hook_caller("plugrad_compile", others)
            kernel = caller.call_extra(inner, {"region": region, "device": device})
            if not (kernel is None or callable(kernel)):
                raise PluginError(f"it must return a kernel or None, not {kernel!r:.80}")
        except Exception as error:
            for asked in (self._plain, self._wrappers):
                asked[:] = [each for each in asked if each not in impls]
            names = " or ".join(repr(impl.plugin_name) for impl in impls)
            locations.warn(
                f"plugrad_compile of plugin {names} failed, so this function runs without it: "
                f"{type(error).__name__}: {error}",
                PluginWarning,
            )
            return None
        return kernel
