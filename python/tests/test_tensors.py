"""The tensor front end, against NumPy."""

import numpy as np
import pytest

import ordinate


def computed(x, compute, is_at_launch=False):
    tensors = ordinate.Tensors()
    shape = [tensors.size("R", 2, 99), *x.shape[1:]] if is_at_launch else x.shape
    tensors.output("y", compute(tensors.input("x", "i32" if x.dtype == "i4" else "f32", shape)))
    return ordinate.compile(tensors.finish())(x=x)["y"]


X = np.random.default_rng(1).standard_normal((4, 6), np.float32)


def windows(x):
    row, place, within = x.tensors.grid([x.shape[0], 3, 3])
    return x.at([row, place * 2 + within - 1], -np.inf).max(2)


@pytest.mark.parametrize("is_at_launch", [False, True])
@pytest.mark.parametrize(
    "compute,expected",
    [
        (lambda x: (x - x.max(1)).exp() / (x - x.max(1)).exp().sum(1), np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        (lambda x: np.float32(2) * x.mean(), 2 * X.mean(keepdims=True)),
        (lambda x: x @ x.transpose() + 1, X @ X.T + 1),
        (lambda x: x.dft(), np.fft.rfft(X)),
        (lambda x: x.dft().dft_to_real(6) / 6, X),
        (lambda x: ~(x > 0), X <= 0),
        (lambda x: x.slice(1, 1, 3, 2).cumsum(0), X[:, 1::2].cumsum(0)),
        (lambda x: x.take(1, x.argmax(1).squeeze(1)), X[:, X.argmax(1)]),
        (lambda x: x.unsqueeze(-1).unsqueeze(0), X[None, ..., None]),
        (windows, np.stack([X[:, :2].max(1), X[:, 1:4].max(1), X[:, 3:].max(1)], 1)[..., None]),
    ],
)
def test_operations(compute, expected, is_at_launch):
    found = computed(X, compute, is_at_launch)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def random_step(rng, shape):
    """One operation, for a tensor and for an array."""
    axis, kind = rng.integers(len(shape)), rng.integers(9)
    size = shape[axis]
    if kind == 0:
        order = rng.permutation(len(shape)).tolist()
        return lambda x: x.permute(order), lambda x: x.transpose(order)
    if kind in (1, 2):
        rest, new = int(np.prod(shape)), []
        for _ in range(rng.integers(4)):
            new.append(int(rng.choice([own for own in range(1, rest + 1) if rest % own == 0])))
            rest //= new[-1]
        return (lambda x: x.reshape([*new, rest]),) * 2
    if kind == 3:
        taken = np.arange(size)[rng.integers(size) // 2 :: (step := int(rng.integers(1, 3)))]
        return lambda x: x.slice(axis, taken[0], len(taken), step), lambda x: x.take(taken, axis)
    if kind == 4:
        fill, widths = int(rng.integers(2)), [(int(own == axis),) * 2 for own in range(len(shape))]
        wide = [own + 2 * width[0] for own, width in zip(shape, widths)]
        return (
            lambda x: x.at([own - width[0] for own, width in zip(x.tensors.grid(wide), widths)], fill),
            lambda x: np.pad(x, widths, constant_values=fill),
        )
    if kind == 5:
        return lambda x: x * 3 - x.sum(axis), lambda x: x * 3 - x.sum(axis, keepdims=True)
    if kind == 6:
        return (lambda x: x.cumsum(axis),) * 2
    if kind == 7:
        return lambda x: x + x.take(axis, size - 1 - x.tensors.range(size)), lambda x: x + np.flip(x, axis)
    return lambda x: x.at([*x.tensors.grid(shape)[:-1], abs(x) % shape[-1]]), lambda x: np.take_along_axis(
        x, abs(x) % shape[-1], -1
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_of_views_and_sums(seed):
    rng, steps = np.random.default_rng(seed), []
    x = expected = rng.integers(-9, 9, (4, 3, 6), "i4")
    for _ in range(6):
        ours, theirs = random_step(rng, expected.shape)
        steps.append(ours)
        expected = theirs(expected)

    def compute(tensor):
        for step in steps:
            tensor = step(tensor)
        return tensor

    np.testing.assert_array_equal(computed(x, compute), expected)


def test_a_scatter_sums():
    def histogram(x):
        zeros = x.tensors.constant("i32", 0).broadcast_to([3])
        return zeros.scatter([x], x.tensors.constant("i32", 1), "add")

    assert computed(np.int32([2, 0, 2, 7, -1, 2]), histogram).tolist() == [1, 0, 3]


@pytest.mark.parametrize(
    "mistake,cause",
    [
        (lambda x: x + x.transpose(), r"f32\[4, 6\] and f32\[6, 4\] do not broadcast"),
        (lambda x: x + x.convert("i32"), "differ; convert one"),
        (lambda x: x.convert("u8").mean(), "could wrap"),
        (lambda x: x.at([0, 1]), "a tensor is wanted"),
        (lambda x: x.sum(2), "no axis 2"),
        (lambda x: x.unsqueeze(3), "no axis 3"),
        (lambda x: x.reshape([-1]), "is no shape"),
        (lambda x: x.slice(0, 3, 2), "leaves axis 0"),
        (lambda x: x.convert("float32"), "unknown type"),
        (lambda x: x.apply("fma", x), "takes 3 operands"),
        (lambda x: x.at([x, x]), "cannot index"),
        (lambda x: x + ordinate.Tensors().range(6), "another program"),
        (lambda x: x.tensors.input("x", "f32", []), "`x` is taken"),
        (lambda x: x if x > 0 else x, "no values"),
    ],
)
def test_a_mistake_raises_at_once_and_changes_nothing(mistake, cause):
    def compute(x):
        with pytest.raises(ordinate.Error, match=cause):
            mistake(x)
        return -x

    np.testing.assert_array_equal(computed(X, compute), -X)


def test_a_tensor_may_be_empty():
    assert computed(X[:0], lambda x: x + 1).shape == (0, 6)
    assert computed(X[:0], lambda x: x.transpose() @ x + x.sum(0)).tolist() == [[0] * 6] * 6
