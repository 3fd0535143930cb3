"""Loop and Scan, given a way to evaluate the nodes of their bodies."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ..node import Body, Node
from .reference import Form

Evaluate = Callable[[Node, Sequence[Tensor | None]], list[Tensor]]


def run(evaluate: Evaluate, body: Body, inputs: Sequence[Tensor]) -> list[Tensor]:
    values = {x: x.data for x in body.constants} | dict(zip(body.inputs, inputs, strict=True))
    for node in body.nodes:
        values.update(zip(node.outputs, evaluate(node, [x and values[x] for x in node.inputs]), strict=True))
    return [values[y] for y in body.outputs]


def scan(evaluate: Evaluate, node: Node, *inputs: Tensor) -> list[Tensor]:
    def along(side: str, i: int) -> tuple[int, int]:
        """The axis, and the step along it."""
        axes, directions = node.get(f"scan_{side}_axes"), node.get(f"scan_{side}_directions")
        return axes[i] if axes else 0, -1 if directions and directions[i] else 1

    carried = len(inputs) - node.get("num_scan_inputs")
    states, passes = list(inputs[:carried]), []
    sequences = [x.unbind(along("input", i)[0])[:: along("input", i)[1]] for i, x in enumerate(inputs[carried:])]
    for elements in zip(*sequences, strict=True):
        results = run(evaluate, node.get("body"), [*states, *elements])
        states = results[:carried]
        passes.append(results[carried:])
    stacks = enumerate(zip(*passes, strict=True))
    return states + [torch.stack(each[:: along("output", i)[1]], along("output", i)[0]) for i, each in stacks]


def loop(
    evaluate: Evaluate, node: Node, count: Tensor | None, condition: Tensor | None, *first: Tensor
) -> list[Tensor]:
    going, states = torch.tensor(True) if condition is None else condition, list(first)
    passes: list[list[Tensor]] = []
    while going and (count is None or len(passes) < count):
        going, *results = run(evaluate, node.get("body"), [torch.tensor(len(passes)), going, *states])
        states = results[: len(first)]
        passes.append(results[len(first) :])
    return states + [torch.stack(each) for each in zip(*passes, strict=True)]


def forms(evaluate: Evaluate) -> dict[str, Form]:
    return {"Loop": partial(loop, evaluate), "Scan": partial(scan, evaluate)}
