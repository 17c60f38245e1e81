"""What import-linter's layers do not say."""

import graphlib
from pathlib import Path

import pytest

import plugrad as pg
from plugrad_core import engine
from support.requirements import need_module

PACKAGES = ("plugrad", "plugrad_core", "plugrad_ops", "plugrad_devices")
MODULES = [name for name in pg.__all__ if type(getattr(pg, name)) is type(pg)]


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    graph = need_module("grimp").build_graph(
        *PACKAGES, exclude_type_checking_imports=True, cache_dir=None
    )
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 200


def test_the_engine_can_be_read_in_an_hour():
    files = Path(engine.__file__).parent.glob("*.py")
    assert 1000 < sum(len(file.read_text("utf-8").splitlines()) for file in files) <= 1800


@pytest.mark.parametrize("name", MODULES)
def test_a_public_module_shows_its_public_names_and_nothing_else(name):
    module = getattr(pg, name)
    assert dir(module) == module.__all__ == sorted(n for n in vars(module) if n[0] != "_")


def test_the_dtypes_module_lists_only_its_own_names():
    assert dir(pg.extend.dtypes) == sorted(pg.extend.dtypes.__all__)


@pytest.mark.parametrize(
    ("path", "hint"),
    [
        ("softmax", r"pg\.math\.softmax"),
        ("math.relu", r"pg\.nn\.relu"),
        ("mean", r"pg\.reduce_mean"),
        ("nn.conv2D", r"pg\.nn\.conv2d"),
        ("keras.Adam", r"pg\.optimizers\.Adam"),
        ("optimizers.adam", r"Did you mean pg\.optimizers\.Adam"),
        ("nn.celu", r"closest spelling is pg\.nn\.elu, which may be something else"),
        ("raw_ops.sinh", "Did you mean 'Sinh'"),
        ("raw_ops.Add", "Did you mean 'AddV2'"),
        ("raw_ops.Selu", "closest spelling"),
        ("keras.models", r"pg\.keras\.Sequential"),
        ("concatenate", r"pg\.concat\b"),
        ("vmap", r"pg\.vectorized_map"),
        ("jit", r"pg\.function"),
        ("Session", r"pg\.function"),
        ("train.CheckpointManager", r"pg\.train\.Checkpoint"),
        ("math.nothing_like_it", "'nothing_like_it'.$"),
        ("Sequential().fit", "GradientTape"),
        ("Sequential().fitt", "'Sequential' object has no attribute 'fitt'"),
    ],
)
def test_a_missing_name_gets_a_hint(path, hint):
    with pytest.raises(AttributeError, match=hint):
        eval(f"pg.{path}")
