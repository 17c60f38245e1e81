from plugrad import name_scope


def test_name_scopes_nest_and_can_be_entered_again():
    with name_scope("a") as a, name_scope("b") as b, name_scope("") as top:
        assert (a, b, top) == ("a/", "a/b/", "")
    with name_scope("c") as c, name_scope(b), name_scope("d") as d:
        assert (c, d) == ("c/", "a/b/d/")
