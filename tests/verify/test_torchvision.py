import pytest
import torch

import cnnspec
from cnnspec.verify import lively_input, lively_weights, relative_error

models = pytest.importorskip("torchvision.models")

OPTIONS = {"googlenet": {"aux_logits": False, "init_weights": False}, "vgg16": {"init_weights": False}}


@pytest.mark.parametrize("name", ["vgg16", "googlenet", "resnet18", "resnet50", "mobilenet_v2"])
def test_a_zoo_model_loads_torchvisions_state_dict_and_gives_its_outputs(name):
    net = cnnspec.load(f"zoo:{name}")
    with torch.device("meta"):
        theirs = getattr(models, name)(**OPTIONS.get(name, {})).eval()
    counters = {key: torch.tensor(7) for key in theirs.state_dict() if key.endswith("num_batches_tracked")}
    theirs.load_state_dict({key: torch.from_numpy(w) for key, w in lively_weights(net).items()} | counters, assign=True)
    state, x = theirs.state_dict(), lively_input(net, samples=1)
    module = cnnspec.to_torch(net, state).eval()
    assert list(module.state_dict()) == list(state)
    with torch.no_grad():
        want = theirs(torch.from_numpy(x))
        assert relative_error(module(torch.from_numpy(x)), want) < 1e-4
    assert relative_error(cnnspec.to_numpy(net, state)(x), want) < 1e-4
