import plugrad as pg
from plugrad import grad_pass_through, identity_n


def test_a_gradient_passes_through_to_the_arguments_and_not_to_variables():
    x, step = pg.Variable(1.3), pg.Variable(0.5)

    def run():
        with pg.GradientTape() as tape:
            y = grad_pass_through(lambda a: pg.round(a / step) * step)(x * 2) ** 2
        return y, *tape.gradient(y, [x, step])

    traced = pg.function(run, strict=True, jit_compile=False)
    assert run() == traced() == traced() == (6.25, 10, None)


def test_a_gradient_passes_through_an_assignment():
    x, stored = pg.Variable(3.0), pg.Variable(0.0)
    with pg.GradientTape() as tape:
        y = grad_pass_through(stored.assign)(x * x)
    assert (tape.gradient(y, x), stored.numpy()) == (6, 9)


def test_identity_n_hands_on_each_value_and_its_gradient():
    x = pg.Variable(2.0)
    with pg.GradientTape() as tape:
        y, count = identity_n((x, 3))
    assert (y, count.dtype, tape.gradient(y, x)) == (2, pg.int32, 1)
