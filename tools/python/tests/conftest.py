"""These test the installed package: scripts/check-python installs it, and runs them."""

import subprocess

import gradc
import numpy as np
import pytest
import torch

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["cpu", "ref", "vulkan"])
def device(request):
    return request.param


@pytest.fixture
def normal():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape, np.float32)


@pytest.fixture
def command():
    return lambda *words, **options: subprocess.run(["gradc", *words], capture_output=True, text=True, **options)


@pytest.fixture
def regression(normal):
    g = gradc.Graph()
    x, target = g.input("x", ["batch", 3]), g.input("target", ["batch", 1])
    y = g.output(gradc.ops.tanh(x @ g.param("w", data=normal(3, 1))), "y")
    g.loss(gradc.ops.mse(y, target))
    return g
