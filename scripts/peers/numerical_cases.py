"""The random, linear algebra, Fourier and alignment ops: their cases in the op sweep, and at their edges."""

from typing import Any

import torch
from edge_cases import graph_of
from op_cases import Spec, cases, index, real
from torch import Tensor
from torch_graph import Graph


def positive_definite(x: Tensor) -> Tensor:
    return (x + x.mT - 2) / x.shape[-1] ** 0.5 + 2 * torch.eye(x.shape[-1], dtype=x.dtype)


def matrices(*shape: int, dtype: str = "f32") -> Spec:
    """The sweep passes the random values of a spec through its "shaped_by"."""
    return real(*shape, shape[-1], dtype=dtype) | {"shaped_by": positive_definite}


def lengths(batch: int, low: int, high: int) -> Spec:
    return index(batch, below=high) | {"uniform": [low, high + 1]}


def alignment(steps: int, batch: int, classes: int, labels: int) -> list[Spec]:
    return [
        real(steps, batch, classes) | {"shaped_by": lambda x: x.log_softmax(-1)},
        index(batch, labels, below=classes) | {"uniform": [1, classes]},
        lengths(batch, steps, steps),
        lengths(batch, labels // 2, labels),
    ]


NUMERICAL_CASES = [
    *cases("random_uniform random_normal", shape=[1024, 1024]),
    *cases("categorical", real(32, 32000)),
    *cases("categorical", real(65536, 4)),
    *(case for shape in ((512,), (64, 64), (4096, 4)) for case in cases("cholesky det", matrices(*shape))),
    *cases("cholesky", matrices(512, dtype="f64")),
    *(
        case
        for *batch, size, columns in ((512, 512), (512, 1), (64, 64, 8), (4096, 4, 1))
        for args in [(matrices(*batch, size), real(*batch, size, columns))]
        for case in cases("solve", *args) + cases("solve_triangular", *args, upper=False)
    ),
    *(
        case
        for rows, points in ((256, 1024), (4096, 64), (1000, 400), (64, 1031), (1, 262144))
        for case in cases("fft", real(rows, points, 2)) + cases("rfft", real(rows, points))
    ),
    *cases("ifft", real(8, 256, 128, 2), axis=1),
    *cases("irfft", real(256, 513, 2)),
    *cases("ctc_loss", *alignment(200, 32, 30, 50)),
    *cases("ctc_loss", *alignment(100, 8, 4000, 20)),
]


def curved_graph_of(about: str, uses: list[tuple[str, list[Any], dict[str, Any]]]) -> Graph:
    """The loss sums sines, since a plain sum of a spectrum has hardly any gradient."""
    graph = graph_of(about, uses)
    nodes: dict[str, Any] = {}
    for name, node in graph["nodes"].items():
        if node["op"] == "ctc_loss":
            nodes |= {f"{arg}.whole": {"op": "cast", "args": [arg], "dtype": "i64"} for arg in node["args"][1:]}
            node["args"][1:] = [f"{arg}.whole" for arg in node["args"][1:]]
        if name == "loss":
            nodes["sines"] = {"op": "sin", "args": node["args"]}
            node["args"] = ["sines"]
        nodes[name] = node
    return graph | {"nodes": nodes}


def numerical_edge_cases() -> dict[str, Graph]:
    needs_pivots = [[0, 2, 1], [1, 0.5, -1], [-3, 1, 0.25]]
    lopsided = [[4, 1, -1], [2, 3, 0.5], [-0.5, 1, 2]]
    sides = [[1, -2, 0.5], [0, 3, 1]]
    pairs = [[1, 0.5], [-2, 1], [0.25, 0], [1.5, -1], [0, 2]]
    scores = torch.arange(60.0, dtype=torch.float64).reshape(5, 4, 3).sin().log_softmax(-1)
    log_probs = scores.round(decimals=3).tolist()
    # A repeated label, too little time, an empty target, and padding that is no class.
    aligned = [log_probs, [[1, 1, 2], [2, 2, 1], [1, 1, 1], [2, -1, 9]], [5, 3, 4, 2], [3, 3, 0, 1]]
    return {
        "linear_algebra": curved_graph_of(
            "PyTorch's values and gradients for linear systems, with pivots, broadcasts and unread triangles.",
            [
                ("cholesky", [lopsided], {}),
                ("cholesky", [lopsided], {"upper": True}),
                ("det", [[needs_pivots, lopsided]], {}),
                ("solve", [[needs_pivots, lopsided], sides], {}),
                ("solve", [[needs_pivots, lopsided], sides[0]], {}),
                ("solve", [needs_pivots, [sides, sides[::-1]]], {"left": False}),
                ("solve_triangular", [lopsided, needs_pivots], {"upper": True}),
                ("solve_triangular", [needs_pivots, sides], {"upper": False, "left": False, "unitriangular": True}),
            ],
        ),
        "fourier": curved_graph_of(
            "PyTorch's values and gradients for Fourier transforms: cut, padded, in stages and of a prime length.",
            [
                ("fft", [pairs], {}),
                ("fft", [[pairs, pairs[::-1]]], {"axis": 0, "n": 3, "norm": "forward"}),
                ("ifft", [pairs], {"n": 4, "norm": "ortho"}),
                ("rfft", [sides], {"n": 70}),
                ("rfft", [sides[0]], {"n": 257, "norm": "ortho"}),
                ("irfft", [pairs], {}),
                ("irfft", [pairs], {"n": 7}),
            ],
        ),
        "ctc": curved_graph_of(
            "PyTorch's values and gradients for ctc_loss, with repeated labels, empty targets and too little time.",
            [
                ("ctc_loss", aligned, {"zero_infinity": True}),
                ("ctc_loss", aligned, {"zero_infinity": True, "reduction": "none"}),
                (
                    "ctc_loss",
                    [log_probs, [0, 1, 1, 0, 0], [5, 1, 2, 4], [2, 1, 0, 2]],
                    {"blank": 2, "reduction": "sum"},
                ),
            ],
        ),
    }
