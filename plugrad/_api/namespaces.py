"""What a public module lists, and what it says of a name that it lacks."""

from functools import partial
from importlib import import_module
from typing import Any, NoReturn

_SEARCHED = (
    *("", ".math", ".nn", ".linalg", ".random", ".layers", ".optimizers", ".extend"),
    *(".image", ".signal", ".bitwise"),
)
_EAGER = "Ops run at once, and pg.function traces."
_INSTEAD = {
    **dict.fromkeys(["Session", "compat", "disable_eager_execution", "placeholder"], _EAGER),
    **dict.fromkeys(["gradients", "hessians"], "Use pg.GradientTape or pg.grad."),
    **dict.fromkeys(["CheckpointManager", "saved_model"], "See pg.train.Checkpoint."),
    **dict.fromkeys(["array", "asarray", "tensor"], "Use pg.constant."),
    "concatenate": "Use pg.concat.",
    "config": "pg.devices() lists the devices, and pg.device chooses one.",
    "jit": "Use pg.function.",
    "losses": "The cross-entropies are in pg.nn.",
    "models": "Use pg.keras.Sequential or pg.keras.Model, and pg.train.Checkpoint to save one.",
    "schedules": "A learning_rate may be a function of the step.",
    "set_random_seed": "Use pg.random.set_seed.",
    "vmap": "Use pg.vectorized_map.",
}
_KERAS = (
    "pg.keras has only a few layers. For the rest, use Keras 3 with plugrad's backend "
    "(plugins/plugrad-keras, KERAS_BACKEND=plugrad), or subclass pg.layers.Layer."
)


def publish(namespace: dict[str, Any]) -> None:
    """Make a module's names without an underscore its `__all__` and its `dir`."""
    namespace["__all__"] = names = sorted(name for name in namespace if name[0] != "_")
    namespace["__dir__"] = names.copy
    namespace["__getattr__"] = partial(refuse, namespace["__name__"])


def refuse(module: str, name: str) -> NoReturn:
    hint = "" if name.startswith("_") else _INSTEAD.get(name) or _nearest(module, name)
    if module in ("plugrad.keras", "plugrad.layers") and not name.startswith("_"):
        hint = f"{hint} {_KERAS}".strip()
    raise AttributeError(f"module {module!r} has no attribute {name!r}. {hint}".strip(), name=name)


def _nearest(module: str, name: str) -> str:
    from plugrad_core.host.spelling import suggestion

    paths: dict[str, str] = {}
    for at in (module.removeprefix("plugrad"), *_SEARCHED):
        for each in dir(import_module(f"plugrad{at}")):
            paths.setdefault(each, f"pg{at}.{each}")
    reduction = f"reduce_{name}"
    return suggestion(reduction if name not in paths and reduction in paths else name, paths, 0.8)
