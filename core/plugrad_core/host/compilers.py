"""Asks the plugins that compile: wrappers through pluggy, and within them the rest in order."""

from collections.abc import Callable, Iterator
from typing import Any

from plugrad_core.host import registry
from plugrad_core.host.loading import manager
from plugrad_core.types import locations
from plugrad_core.types.devices import Device
from plugrad_core.types.errors import PluginError, PluginWarning
from plugrad_core.types.regions import Compiler, Region

Answer = tuple[Callable[..., Any] | None, str]
"""A kernel or None, and the plugin that gave it."""


def _precedence(impl: Any) -> tuple[int, str]:
    tiers = (info.tier for info in registry.current().plugins if info.name == impl.plugin_name)
    return -next(tiers, 0), impl.plugin_name


def compilers_of(device: Device) -> Iterator[tuple[Compiler, str]]:
    """Each answer of `plugrad_compiler` with the plugin that gave it, best first."""
    impls = manager.hook.plugrad_compiler.get_hookimpls()
    for impl in sorted(impls, key=_precedence):
        others = [each.plugin for each in impls if each is not impl]
        try:
            found = manager.subset_hook_caller("plugrad_compiler", others)(device=device)
        except Exception as error:
            error.add_note(f"Raised as plugin {impl.plugin_name!r} made the compiler of {device}.")
            raise
        if isinstance(found, Compiler):
            yield found, impl.plugin_name
        elif found is not None:
            raise PluginError(
                f"Plugin {impl.plugin_name!r} must give a KernelCompiler, a GraphCompiler or None "
                f"as the compiler of {device}, not {found!r:.80}."
            )


def ask_compiler(compiler: Compiler, plugin: str, region: Region) -> Callable[..., Any] | None:
    """Its kernel for `region`. If it fails, that is None, with a warning."""
    try:
        return _as_kernel(compiler.compile(region))
    except (MemoryError, Warning):
        raise
    except Exception as error:
        _warn_of_failure(f"The compiler of plugin {plugin!r}", error)
        return None


def _as_kernel(answer: object) -> Callable[..., Any] | None:
    if not (answer is None or callable(answer)):
        raise PluginError(f"it must return a kernel or None, not {answer!r:.80}")
    return answer


def _warn_of_failure(what: str, error: Exception) -> None:
    locations.warn(
        f"{what} failed, so this function runs without it: {type(error).__name__}: {error}",
        PluginWarning,
    )


class Compilers:
    """The hooks' implementations for one trace. One that fails is not asked again."""

    def __init__(self) -> None:
        self._all = manager.hook.plugrad_compile.get_hookimpls()
        impls = sorted(self._all, key=_precedence)
        self._wrappers = [impl for impl in impls if impl.wrapper or impl.hookwrapper]
        self._plain = [impl for impl in impls if impl not in self._wrappers]
        self._of_devices: dict[Device, tuple[Compiler | None, str]] = {}

    @property
    def take_regions(self) -> bool:
        """Whether any plugin implements `plugrad_compile`."""
        return bool(self._plain or self._wrappers)

    def of(self, device: Device) -> tuple[Compiler | None, str]:
        """The device's own compiler or None, and the plugin that gave it."""
        if device not in self._of_devices:
            self._of_devices[device] = next(compilers_of(device), (None, ""))
        return self._of_devices[device]

    def compile(self, region: Region, device: Device, own: Callable[[], Answer]) -> Answer:
        """Asks `plugrad_compile`. If all decline, its wrappers are handed the answer of `own`."""
        answer: Answer = None, ""

        def best() -> Any:
            nonlocal answer
            for impl in self._plain[:]:
                if (kernel := self._ask([impl], [], region, device)) is not None:
                    answer = kernel, impl.plugin_name
                    return kernel
            answer = own() if self._wrappers else answer
            return answer[0]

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
            return _as_kernel(caller.call_extra(inner, {"region": region, "device": device}))
        except Exception as error:
            for asked in (self._plain, self._wrappers):
                asked[:] = [each for each in asked if each not in impls]
            names = " or ".join(repr(impl.plugin_name) for impl in impls)
            _warn_of_failure(f"plugrad_compile of plugin {names}", error)
            return None
