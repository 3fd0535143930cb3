"""Graphs with expressions, loops and branches, for PyTorch to answer with Python's own syntax and control flow."""

import math
from typing import Any

from torch_graph import Graph


def wave(*shape: int, phase: float = 0) -> dict[str, Any]:
    def nested(sizes: tuple[int, ...], index: int) -> Any:
        if not sizes:
            return round(math.sin(1.7 * index + phase + len(shape)), 2)
        return [nested(sizes[1:], index * sizes[0] + i) for i in range(sizes[0])]

    return {"data": nested(shape, 0)}


def block(args: str, outputs: str, **nodes: Any) -> Graph:
    return {"args": args.split(), "nodes": nodes, "outputs": outputs.split()}


def node(op: str, args: str, results: str = "", **keys: Any) -> Graph:
    return {"op": op, "args": args.split(), **keys} | ({"results": results.split()} if results else {})


def case(about: str, params: Graph, blocks: Graph, **nodes: Any) -> Graph:
    return {"about": about, "params": params, "blocks": blocks, "nodes": nodes, "outputs": list(nodes), "loss": "loss"}


def branches(condition: str, args: str, then: str, otherwise: str) -> Graph:
    return node("if", f"{condition} {args}", **{"then": then, "else": otherwise})


CELL = block("h x", "next seen", next="tanh(h @ w + x)", seen="next * x")
RECURRENT = {"h0": wave(2, 3), "xs": wave(5, 2, 3), "w": wave(3, 3, phase=1)}
HALVE = block("x n", "y m more", y="x * sigmoid(w * x)", m="n + 1", more="max(abs(y)) > 0.05")
SQRT, SQUARE = block("x", "y", y="sqrt(x) * w"), block("x", "y", y="x * x * w")
GUARD = block("x", "y", positive="x > 0", y=branches("positive", "x", "root", "square"))


def loop_cases() -> dict[str, Graph]:
    return {
        "expressions": case(
            "Operators bind as they do in Python.",
            {"a": wave(2, 2), "b": wave(2, 2, phase=1), "c": {"data": [1.5, 2.5]}},
            {},
            powers="-c ** 2 + 2 ** -c + c ** c ** 0.5 + (-a) ** 2",
            chains="a - b - c + a / c / c * b",
            products="a * b @ a * c + -a @ b",
            remainders="a * 7 % c + stop_gradient(b * 7 // c) * a + -7 // 2 + -7 % 3 + 1 / 4",
            choice="where(a + 1 > b * 2, a, b) + sum(a, axes=[0]) * 1e-1",
            loss="sum(powers * chains + products * remainders + choice)",
        ),
        "scan": case(
            "A scan with a carried value, a sequence, a stack and a param from outside.",
            RECURRENT,
            {"cell": CELL},
            h=node("scan", "h0 xs", "hs", body="cell"),
            loss="sum(h) + sum(sin(hs))",
        ),
        "scan_variants": case(
            "Scans in reverse, along another axis, with nothing carried, with no sequence, and with values that swap.",
            RECURRENT | {"ys": wave(2, 4, 3, phase=2)},
            {"cell": CELL, "map": block("x k", "y", y="sin(x) * k"), "swap": block("a b", "b c a", c="sin(a) + b")},
            h=node("scan", "h0 ys", "hs", body="cell", axis=-2, reverse=True),
            mapped=node("scan", "xs", body="map", carry=0) | {"with": ["h"]},
            a=node("scan", "h0 h", "b firsts", body="swap", carry=2, steps=3),
            loss="sum(hs * ys) + sum(mapped * xs) + sum(a * b) + sum(sin(firsts))",
        ),
        "while": case(
            "A loop whose data decides the number of passes.",
            {"x": wave(4), "w": wave(4, phase=1), "zero": {"data": 0}},
            {"halve": HALVE},
            y=node("while", "x zero", "passes", body="halve", max_steps=50),
            loss="sum(y) * passes * 10",
        ),
        "guarded": case(
            "The branch that is not taken would give NaN, and leaks none into a gradient.",
            {"xs": {"data": [4, -9, 0, 0.25]}, "w": {"data": 1.5}, "minus": {"data": -4}},
            {"root": SQRT, "square": SQUARE, "guard": GUARD},
            ys=node("scan", "xs", body="guard", carry=0),
            positive="minus > 0",
            y=branches("positive", "minus", "root", "square"),
            loss="sum(ys) + y",
        ),
        "nested": case(
            "A while and a scan inside a scan, each with its own number of passes.",
            {"xs": wave(3, 4), "w": wave(4, phase=1), "zero": {"data": 0}},
            {
                "halve": HALVE,
                "fold": block("total x", "next", next="total * 0.5 + sin(x + total)"),
                "outer": block(
                    "total x",
                    "next passes",
                    y=node("while", "x zero", "passes", body="halve", max_steps=50),
                    scaled="y * 20",
                    next=node("scan", "total scaled", body="fold"),
                ),
            },
            total=node("scan", "zero xs", "counts", body="outer"),
            loss="total * mean(counts)",
        ),
        "loop_second_derivatives": case(
            "The gradients of a scan, a while and an if are differentiated again.",
            RECURRENT | {"zero": {"data": 0}, "v": {"data": [4, -3, 0.25]}},
            {"cell": CELL, "root": SQRT, "square": SQUARE, "guard": GUARD}
            | {"shrink": block("x n", "y m more", y="x * sigmoid(x @ w)", m="n + 1", more="max(abs(y)) > 0.2")},
            h=node("scan", "h0 xs", "hs", body="cell"),
            y=node("while", "h zero", body="shrink", max_steps=40),
            guarded=node("scan", "v", body="guard", carry=0),
            first="sum(y) + sum(sin(hs)) + sum(sin(guarded))",
            slopes="grad(first, w)",
            loss="sum(slopes * slopes) + sum(grad(first, xs) ** 2) + sum(grad(first, v) ** 2)",
        ),
    }
