"""Graphs that put each op at its ties, kinks, zeros and infinities, where a formula and PyTorch most often part."""

from itertools import product
from typing import Any

from torch_graph import Graph

SPECIAL: list[Any] = ["-inf", -30, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 25, "inf", "nan"]
FINITE = SPECIAL[1:-2]
PAIRED = [-2, -1, 0, 0.5, 1, 3]
ROWS = [[1, 3, 3, -2], [0, 2, 0, 5], [2, 0, -1, 4], [7, 7, 7, 7]]


def graph_of(about: str, uses: list[tuple[str, list[Any], dict[str, Any]]]) -> Graph:
    """Each use has params of its own, so that no gradient hides another."""
    graph: Graph = {"about": about, "params": {}, "nodes": {}, "outputs": [], "loss": "loss"}
    for op, operands, attributes in uses:
        name = f"{op}_{len(graph['outputs'])}"
        arguments = [f"{name}.{i}" for i in range(len(operands))]
        graph["params"] |= {argument: {"data": data} for argument, data in zip(arguments, operands, strict=True)}
        graph["nodes"][name] = {"op": op, "args": arguments, **attributes}
        graph["nodes"][f"{name}.flat"] = {"op": "reshape", "args": [name], "shape": [-1]}
        graph["outputs"].append(name)
    graph["nodes"]["joined"] = {"op": "concat", "args": [f"{name}.flat" for name in graph["outputs"]]}
    graph["nodes"]["loss"] = {"op": "sum", "args": ["joined"]}
    return graph


def edge_cases() -> dict[str, Graph]:
    unary = "neg abs sign square sqrt rsqrt reciprocal exp log expm1 log1p sin cos tanh erf floor ceil round"
    left, right = (list(side) for side in zip(*product(PAIRED, PAIRED), strict=True))
    masked = [[0, "-inf", 1], ["-inf", "-inf", "-inf"]]
    return {
        "unary": graph_of(
            "PyTorch's values and gradients for the unary ops, at zeros, poles, halves, infinities and NaN.",
            [(op, [SPECIAL], {}) for op in [*unary.split(), "relu", "sigmoid", "softplus", "leaky_relu"]]
            + [(op, [FINITE], {}) for op in ("silu", "gelu", "elu")]
            + [("gelu", [FINITE], {"approximate": "tanh"}), ("clamp", [SPECIAL], {"min": -1, "max": 0.5})],
        ),
        "binary": graph_of(
            "PyTorch's values and gradients for the binary ops and losses, at ties, zeros and negative bases.",
            [(op, [left, right], {}) for op in ("div", "pow", "maximum", "minimum", "bce_with_logits")],
        ),
        "ties": graph_of(
            "PyTorch's values and gradients for reductions, pooling and attention, at ties, zeros and masked rows.",
            [
                *((op, [ROWS], {"axes": [1]}) for op in ("max", "min", "prod", "var", "logsumexp")),
                ("logsumexp", [masked[0]], {}),
                ("log_softmax", [[0, -1000, 1000]], {}),
                ("max_pool2d", [[ROWS]], {"kernel": 3, "stride": 1, "padding": 1}),
                ("attention", [ROWS[:2], ROWS[1:], ROWS[:3], masked], {"scale": 0.1}),
            ],
        ),
        "special": graph_of(
            "PyTorch's values and gradients for tan, lgamma, atan2 and floored division, on each of their branches.",
            [
                ("tan", [FINITE], {}),
                ("lgamma", [[-7.3, -2.5, -0.7, -0.3, 1e-6, 0.4, 1, 1.4, 2, 2.6, 4.2, 5.6, 10.4, 10.6, 300]], {}),
                *((op, [left, right], {}) for op in ("atan2", "huber")),
                *((op, [left, [x or 0.75 for x in right]], {}) for op in ("mod", "floor_div")),
            ],
        ),
        "arranging": graph_of(
            "PyTorch's values and gradients for the ops that rank, rearrange and resample, at ties and zeros.",
            [
                ("top_k", [ROWS], {"k": 2}),
                ("top_k", [ROWS], {"k": 1, "axis": 0, "largest": False}),
                ("sort", [SPECIAL[::-1]], {}),
                ("cumprod", [ROWS], {}),
                ("stack", [ROWS[0], ROWS[1]], {"axis": 1}),
                ("split", [ROWS], {"sizes": [3, 1], "axis": 1}),
                ("roll", [ROWS], {"shifts": 5}),
                ("tril", [ROWS], {"diagonal": -1}),
                ("triu", [ROWS], {}),
                ("einsum", [ROWS, ROWS[:2]], {"equation": "ii,ji"}),
                ("conv3d", [[[ROWS[:2], ROWS[2:]]], [[[[ROWS[0][:2]], [ROWS[1][:2]]]]]], {}),
                *(
                    ("resize", [[[ROWS]]], {"mode": mode, "size": [3, 5]} | options)
                    for mode, options in [
                        ("nearest", {}),
                        ("nearest-exact", {}),
                        ("bilinear", {}),
                        ("bilinear", {"align_corners": True}),
                        ("bicubic", {}),
                        ("bicubic", {"antialias": True}),
                    ]
                ),
            ],
        ),
        "unbounded": graph_of(
            "PyTorch's values and gradients for products and pooling, where an operand is not finite.",
            [
                ("prod", [[[2, "inf", 0, -3], [0, "nan", 3, 1], ["inf", "-inf", 2, -1]]], {"axes": [1]}),
                ("max_pool2d", [[[["-inf"] * 3] * 3]], {"kernel": 3, "stride": 1, "padding": 1}),
            ],
        ),
    }
