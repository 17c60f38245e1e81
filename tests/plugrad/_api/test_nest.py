import collections

import pytest

import plugrad as pg


class Row(list):
    pass


def test_dicts_go_by_sorted_keys_and_containers_keep_their_types():
    structure = {"b": Row([1, None]), "a": (2, collections.UserDict(z=3)), "s": pg.ones(2).shape}
    assert pg.nest.flatten(structure) == [2, 3, 1, None, (2,)]
    packed = pg.nest.pack_sequence_as(structure, list("vwxyz"))
    assert packed == {"b": ["x", "y"], "a": ("v", {"z": "w"}), "s": "z"}
    assert type(packed["b"]) is Row


def test_structures_must_match():
    assert pg.nest.map_structure(max, [1, (5,)], (2, [3]), check_types=False) == [2, (5,)]
    for other in ([1, [2]], (1, 2), [1], {"a": 1, "b": 2}):
        with pytest.raises(ValueError, match="differ"):
            pg.nest.map_structure(max, [1, 2], other)
    with pytest.raises(ValueError, match="2 leaves"):
        pg.nest.pack_sequence_as([1, 2], [1])


class Ordered(collections.OrderedDict):
    pass


@pytest.mark.parametrize("kind", [collections.OrderedDict, Ordered, collections.UserDict])
def test_mappings_of_any_kind_are_paired_by_key_and_keep_their_order(kind):
    first = [kind(b=kind(z=1, y=2), a=3)]
    (total,) = pg.nest.map_structure(int.__add__, first, [{"a": 30, "b": {"y": 20, "z": 10}}])
    assert pg.nest.flatten(first) == [3, 2, 1]
    assert (type(total), list(total), total["a"]) == (kind, ["b", "a"], 33)
    assert list(total["b"].items()) == [("z", 11), ("y", 22)]


def test_the_values_of_a_dict_stand_for_a_list():
    weights = {"b": pg.Variable(2.0), "a": pg.Variable(3.0)}
    with pg.GradientTape() as tape:
        y = weights["a"] * weights["b"]
    assert tape.gradient(y, weights.values()) == [3, 2]
    assert pg.nest.map_structure(max, [{"k": 1}.values()], [[2]]) == [[2]]
