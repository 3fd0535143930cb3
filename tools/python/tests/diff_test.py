import gradc
import numpy as np
import pytest
import torch
from gradc import ops


@pytest.fixture
def module():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.LayerNorm(32), torch.nn.GELU(), torch.nn.Linear(32, 8))


def port(module, eps=1e-5, approximate="none"):
    g = gradc.Graph()
    params = [g.param(name, data=param) for name, param in module.named_parameters()]
    hidden = ops.layer_norm(ops.linear(g.input("x", ["batch", 16]), *params[:2]), *params[2:4], eps=eps).named("norm")
    g.output(ops.linear(ops.gelu(hidden, approximate).named("activation"), *params[4:]), "y")
    return g


def test_a_faithful_port_passes(module, normal, device):
    findings = gradc.diff(port(module), module, {"x": normal(8, 16)}, device=device)
    assert findings and findings.passed and findings["fault"] is None, str(findings)
    assert findings.matched >= 4 and findings.device.startswith(device)


@pytest.mark.parametrize("slip, node", [({"eps": 1e-3}, "norm"), ({"approximate": "tanh"}, "activation")])
def test_a_slip_is_found_at_its_node(module, normal, slip, node):
    inputs = {"x": normal(8, 16)}
    for against in (module, gradc.capture(module, inputs, "values.safetensors"), port(module)):
        findings = gradc.diff(port(module, **slip), against, inputs, device="cpu")
        assert not findings and findings.fault.node == findings.ranking[0].node == node
        assert f"FAIL at node '{node}'" in str(findings)


def test_two_devices(regression, normal):
    findings = gradc.diff(
        regression, inputs={"x": normal(2, 3), "target": normal(2, 1)}, devices=["ref", "cpu"], grad=True
    )
    assert findings and "grad.w" in findings.calls[0].results


def test_a_diff_that_cannot_be_made_raises(module, normal):
    with pytest.raises(gradc.BadInput, match="absent.onnx"):
        gradc.diff(port(module), "absent.onnx")
    with pytest.raises(gradc.BadInput, match="match"):
        gradc.diff(port(module), {"other": normal(5, 7)}, {"x": normal(8, 16)})
    with pytest.raises(gradc.BadInput, match="did you mean '--rtol'"):
        gradc.diff(port(module), "values.safetensors", rtoll=1)


def test_training_applies_to_both_sides(normal):
    g, module = gradc.Graph(), torch.nn.BatchNorm1d(4, affine=False)
    statistics = g.constant("mean", data=module.running_mean), g.constant("var", data=module.running_var)
    g.output(ops.batch_norm(g.input("x", [8, 4]), *statistics), "y")
    findings = gradc.diff(g, module, {"x": normal(8, 4)}, training=True, device="cpu")
    assert findings, str(findings)


def test_no_flag_is_dropped(regression, normal):
    np.savez("target.npz", target=normal(2, 1))
    assert gradc.diff(regression, inputs={"x": normal(2, 3)}, input="target.npz", devices="ref,cpu")
    with pytest.raises(gradc.BadInput, match="bach"):
        gradc.diff(regression, dim="bach=2")
    assert gradc.findings._words("fuse", False) == ["--no-fuse"]
