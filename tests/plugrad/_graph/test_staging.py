import plugrad as pg
from plugrad import executing_eagerly, get_static_value, py_function


def test_only_traced_code_is_not_eager():
    @pg.function(strict=True, jit_compile=False)
    def answers():
        return executing_eagerly(), py_function(executing_eagerly, [], pg.bool)

    assert executing_eagerly()
    assert answers() == answers() == (False, True)


def test_a_static_value_is_one_that_each_run_would_find():
    v = pg.Variable(1)

    def values(x):
        return [get_static_value(each) for each in (x + 1, v, v + 1, pg.size(x) * 2, "text")]

    assert values(pg.constant(5)) == [6, None, 2, 2, "text"]
    traced = pg.function(lambda x: str(values(x)[:3]) + str(values(x)[3]), strict=True)
    assert traced(pg.constant(5)) == "[None, None, None]2"
    unknown = pg.vectorized_map(lambda x: pg.constant(get_static_value(x) is None), pg.ones([2]))
    assert unknown.numpy().all()
