"""What a public module lists, and what it says of a name that it lacks."""

from functools import partial
from importlib import import_module
from typing import Any, NoReturn

_SEARCHED = ("", ".math", ".nn", ".linalg", ".random", ".layers", ".optimizers", ".extend")
_EAGER = "Ops run at once, and pg.function traces."
_INSTEAD = {
    **dict.fromkeys(["Session", "compat", "disable_eager_execution", "placeholder"], _EAGER),
    **dict.fromkeys(["gradients", "hessians"], "Use pg.GradientTape or pg.grad."),
    **dict.fromkeys(["CheckpointManager", "models", "saved_model"], "See pg.train.Checkpoint."),
    **dict.fromkeys(["array", "asarray", "tensor"], "Use pg.constant."),
    "config": "pg.devices() lists the devices, and pg.device chooses one.",
    "losses": "The cross-entropies are in pg.nn.",
    "py_function": "Use pg.numpy_function or pg.custom_gradient.",
    "schedules": "A learning_rate may be a function of the step.",
    "set_random_seed": "Use pg.random.set_seed.",
}


def publish(namespace: dict[str, Any]) -> None:
    """Make a module's names without an underscore its `__all__` and its `dir`."""
    namespace["__all__"] = names = sorted(name for name in namespace if name[0] != "_")
    namespace["__dir__"] = names.copy
    namespace["__getattr__"] = partial(refuse, namespace["__name__"])


def refuse(module: str, name: str) -> NoReturn:
    hint = "" if name.startswith("_") else _INSTEAD.get(name) or _nearest(module, name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}. {hint}".strip(), name=name)


def _nearest(module: str, name: str) -> str:
    from difflib import get_close_matches

    places = (module.removeprefix("plugrad"), *_SEARCHED)
    paths = {n: f"pg{at}.{n}" for at in places[::-1] for n in import_module(f"plugrad{at}").__all__}
    meant = [each for each in (name, f"reduce_{name}") if each in paths]
    meant = meant or get_close_matches(name, paths, 1, 0.8)
    return f"Did you mean {paths[meant[0]]}?" if meant else ""
