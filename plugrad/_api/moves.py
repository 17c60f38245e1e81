"""Where the modules are now that released pickles name. An entry never goes."""

from plugrad_core import moved

# By the old prefix and the new one, the modules that kept the rest of their names.
_ALIKE = {
    ("_", "_api."): "arrays clipping creation dropout exchange factorizations module "
    "sorting windows",
    ("_", "_autodiff."): "custom_gradient registration tape",
    ("_transforms.", "_autodiff."): "batching forward gradients recompute",
    ("layers._", "_nn."): "dense dropout embedding images initializers models normalization",
}
_MOVES = {
    **{old + name: new + name for (old, new), names in _ALIKE.items() for name in names.split()},
    "_control_flow": "_graph.control_flow",
    "_function": "_graph",
    "_function.decorator": "_graph.decorator",
    "_function.specs": "_api.specs",
    "_profile": "_debug.profile",
    "_transforms": "_autodiff",
    "layers._base": "_nn.layer",
}

for _old, _new in _MOVES.items():
    moved(f"plugrad.{_old}", f"plugrad.{_new}")
