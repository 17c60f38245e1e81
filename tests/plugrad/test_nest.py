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
