import json
import keyword
import os
from pathlib import Path

import gradc
import numpy as np
import pytest
import torch
from gradc import ops
from numpy.testing import assert_allclose, assert_array_equal


def run(build, *arrays):
    """The results of `build`, which must be the same from a saved file."""
    g = gradc.Graph()
    built = build(*(g.input(f"x{i}", array.shape, array.dtype) for i, array in enumerate(arrays)))
    for i, value in enumerate(built if isinstance(built, (list, tuple)) else [built]):
        g.output(value, f"y{i}")
    g.save("graph.json")
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    direct, saved = (list(gradc.load(model, "cpu")(inputs).values()) for model in (g, "graph.json"))
    for a, b in zip(direct, saved, strict=True):
        assert_array_equal(a, b, strict=True)
    return direct


def assert_all_close(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        assert a.shape == tuple(b.shape)
        assert_allclose(a, b, rtol=1e-4, atol=1e-6)


def test_operators_are_numpys(normal):
    m = normal(3, 3)

    def compute(a, b):
        arithmetic = [a + b, 2 - a, a * [1, 2, 3], 1 / b, a // b, a % b, abs(a) ** b, 2**a, -a, a @ b.T, m @ a, a + m]
        return arithmetic + [a < b, a >= 0, a <= 0.5, a == a, a != b, (a > 0) & (b > 0), (a > 0) | ~(b > 0)]

    a, b = normal(3, 3), normal(3, 3)
    assert_all_close(run(compute, a, b), compute(a, b))


def test_indexing_is_numpys(normal):
    def compute(x, i):
        ends = [x[..., 1], x[..., None], x[..., 0, None, 1:], x[None, 1, ..., -2:, 2], x[:, None, 0]]
        return ends + [x[1], x[-1, 2], x[1:, ::2], x[::-1], x[:, 3:0:-2], x[i], x[:, i, 1:], x[..., [0, 2]], x[:]]

    x, i = normal(3, 4, 5), np.array([[2, 0], [1, 1]])
    assert_all_close(run(compute, x, i), compute(x, i))


def test_ops_are_pytorchs(normal):
    def build(x, w):
        return [
            ops.conv2d(x, w, padding=1, stride=[2, 1]),
            ops.layer_norm(x, b=x[0, 0, 0], eps=0.1),
            ops.sum(ops.concat([x, x * 2], axis=1), 1),
            ops.cast(ops.reshape(x, (2, -1)), np.int32),
            *ops.top_k(x, 2).results(2),
            *ops.split(x, axis=2).results(2),
            ops.arange(1, 7, 2, graph=x.graph),
            ops.clamp(x, max=0),
        ]

    x, w = torch.tensor(normal(2, 3, 4, 5)), torch.tensor(normal(2, 3, 3, 3))
    wanted = [
        torch.nn.functional.conv2d(x, w, padding=1, stride=[2, 1]),
        torch.nn.functional.layer_norm(x, [5], bias=x[0, 0, 0], eps=0.1),
        torch.cat([x, x * 2], 1).sum(1),
        x.reshape(2, -1).int(),
        *x.topk(2),
        *x.chunk(2, 2),
        torch.arange(1, 7, 2),
        x.clamp(max=0),
    ]
    assert_all_close(run(build, x.numpy(), w.numpy()), wanted)


def test_every_op_has_a_function(command):
    for row in json.loads(command("ops", "--json").stdout)["ops"]:
        assert getattr(ops, row["name"] + "_" * keyword.iskeyword(row["name"])).__doc__ == row["summary"]


def test_bodies_nest_and_capture(normal):
    def build(xs, scale):
        def outer(total, x):
            def pick(h):
                return ops.if_(h > 0, h, then=lambda v: v * scale + x, else_=lambda v: total)

            total_after = ops.scan(x, body=pick, steps=2) + total
            return total_after, total_after

        halved = ops.while_(abs(scale) * 100, body=lambda v: (v / 2, v / 2 > 1), max_steps=20)
        return [*ops.scan(0, xs, body=outer).results(2), halved]

    xs, total, totals = normal(6), np.float32(0), []
    for x in xs:
        h = x
        for _ in range(2):
            h = h * np.float32(-3) + x if h > 0 else total
        totals.append(total := h + total)
    assert_all_close(run(build, xs, np.array(-3, np.float32)), [total, np.array(totals), np.array(300 / 512)])


def test_data_keeps_its_dtype_and_is_copied():
    g, listed = gradc.Graph(), [1, 2]
    weight = g.param("w", data=torch.tensor([3, 4], dtype=torch.bfloat16))
    g.output(g.input("x", dtype="bf16", data=listed) * weight + torch.ones(2, dtype=torch.bfloat16), "y")
    listed[0] = 0
    session = gradc.load(g, "cpu")
    assert session.params["w"].dtype == "bf16" and session()["y"].tolist() == [4, 9]


def test_state_and_dimensions():
    g = gradc.Graph(dims={"width": 2})
    x, total = g.input("x", ["n", "width"]), g.state("total", ["width"], data=0)
    g.next(total, g.output(total + ops.sum(x, 0) / "n", "after"))
    session = gradc.load(g, "cpu")
    assert [session(x=[[1, 2], [3, 6]])["after"].tolist() for _ in range(2)] == [[2, 4], [4, 8]]


def test_the_command_runs_a_saved_graph_that_has_moved(normal, command):
    g, w = gradc.Graph(), normal(30, 20)
    g.output(g.input("x", [30], data=1) @ g.param("a/w:0", data=w), "y")
    wanted = w.sum(0)
    w[:] = 0
    g.save("first/net.json")
    os.rename("first", "second")
    assert sorted(os.listdir("second")) == ["net.json", "net.weights.safetensors"]
    assert_allclose(
        json.loads(command("run", "second/net.json", "--json").stdout)["outputs"]["y"]["data"], wanted, 1e-4
    )


def test_saving_replaces_only_its_own_unedited_file(regression):
    path = Path("graph.json")
    regression.save(path)
    regression.save(path)
    path.write_text(edited := path.read_text().replace("tanh", "relu"))
    with pytest.raises(gradc.BadInput, match="overwrite"):
        regression.save(path)
    assert path.read_text() == edited
    regression.save(path, overwrite=True)
    assert "tanh" in path.read_text()


def test_saving_never_replaces_an_input(normal):
    g = gradc.Graph()
    g.output(g.param("w", data=normal(300)))
    g.save("graph.json")
    g.output(g.param("v", file="graph.weights.safetensors", key="w"))
    with pytest.raises(gradc.BadInput, match="it is an input"):
        g.save("graph.json", overwrite=True)


def test_mistakes_are_named():
    g, escaped = gradc.Graph(), []
    x = g.input("x", [2])
    ops.scan(0, x, body=lambda total, item: escaped.append(item) or total)
    for mistake, message in [
        (lambda: x + gradc.Graph().input("x", [2]), "another graph"),
        (lambda: escaped[0] + 1, "has ended"),
        (lambda: g.param("x", [1]), "already"),
        (lambda: g.output(x + 1), "needs a name"),
        (lambda: bool(x > 0), "not known"),
        (lambda: list(ops.sort(x)), "results"),
        (lambda: ops.softmax(x, axes=1), "axes"),
        (lambda: x[[True, False]], "mask"),
        (lambda: x[0, [1]], "ops.take"),
        (lambda: x[(0, 1), (1, 0)], "ops.take"),
        (lambda: x[torch.tensor([0]), torch.tensor([1])], "ops.take"),
        (lambda: ops.linear(x, [x, x]), "ops.stack"),
    ]:
        with pytest.raises((gradc.BadInput, TypeError), match=message):
            mistake()
