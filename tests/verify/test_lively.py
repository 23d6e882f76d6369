import numpy as np
import pytest

import cnnspec
from cnnspec.verify import lively_input, lively_weights, relative_error


def deep(unit):
    return cnnspec.loads(f"model deep {{ input(8x8x3) repeat 60 {{ conv(16, 3, padding=same{unit} }} }}")


@pytest.mark.parametrize(
    "unit", [") relu", ") sigmoid", ") tanh", ") gelu", ", bias=false) batchnorm relu6", ", bias=false) relu"]
)
def test_after_sixty_layers_the_output_depends_on_the_input_and_rounding_has_not_grown(unit):
    net = deep(unit)
    model, x = cnnspec.to_numpy(net, lively_weights(net)), lively_input(net)
    y = model(x.astype(np.float64))
    assert 0.1 < y.std() < 5
    assert relative_error(y[0], y[1]) > 1e-3
    assert relative_error(model(x), y) < 1e-4


def test_fresh_weights_would_not_do():
    net = deep(") relu")
    y = cnnspec.to_numpy(net, cnnspec.init_weights(net))(lively_input(net))
    assert relative_error(y[0], y[1]) < 1e-6


def test_every_weight_and_statistic_matters():
    net = cnnspec.loads(
        "model m { input(6x6x3) conv(8, 3) batchnorm relu deconv(4, 2) groupnorm(2) scale(bias=true) "
        "batchnorm(affine=false) layernorm flatten fc(5) }"
    )
    weights, x = lively_weights(net), lively_input(net)
    assert {key: (array.shape, array.dtype) for key, array in weights.items()} == {
        key: (shape, np.float32) for key, shape in net.state_shapes.items()
    }
    want = cnnspec.to_numpy(net, weights)(x)
    for key, fresh in cnnspec.init_weights(net).items():
        assert relative_error(cnnspec.to_numpy(net, weights | {key: fresh})(x), want) > 0.01, key


def test_a_seed_decides_the_weights_and_the_input():
    net = cnnspec.load("zoo:xo")
    for make in (lambda seed: lively_weights(net, seed)["fc1.weight"], lambda seed: lively_input(net, 2, seed)):
        assert np.array_equal(make(1), make(1))
        assert not np.array_equal(make(1), make(2))
