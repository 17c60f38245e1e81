from xml.etree import ElementTree

import plugrad as pg
from support.requirements import need_program

NAME = 'a"]; x -> y [label="<b>\\N&lt;'


def recorded():
    v = pg.Variable([1.0, 2.0], name=NAME)
    with pg.GradientTape() as tape:
        y = pg.sin(v) * pg.floor(v) + 1
    return tape, y, v


def test_the_graph_has_each_op_and_edge_before_and_after_gradient():
    tape, y, v = recorded()
    before = tape.to_dot()
    tape.gradient(y, v)
    assert tape.to_dot() == before
    assert (before.count("shape=box"), before.count(" -> op"), before.count("dashed")) == (4, 6, 1)


def test_a_notebook_gets_a_picture_in_which_names_stay_text():
    need_program("dot")
    picture = ElementTree.fromstring(recorded()[0]._repr_svg_())
    assert {NAME, "Sin", "float32[2] cpu"} <= {text.text for text in picture.iterfind(".//{*}text")}


def test_without_graphviz_a_notebook_gets_no_picture(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert recorded()[0]._repr_svg_() is None
