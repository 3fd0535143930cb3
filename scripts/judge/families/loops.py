"""Loop and Scan, around a body of a few operators."""

import numpy as np

from ..draft import Draft
from ..dtypes import BOOL, F32, F64, I64
from ..node import Body, Value


def step(body: Draft, state: Value, element: Value) -> Value:
    d = body.dice
    mixed = body.op(d.choice(["Add", "Sub", "Mul"]), state, element)
    if d.chance():
        mixed = body.op("MatMul", mixed, body.tensor([state.shape[-1]] * 2, palette="plain"))
    return body.op(d.choice(["Tanh", "Sigmoid", "Softsign"]), mixed)


def closed(body: Draft, inputs: list[Value], outputs: list[Value]) -> Body:
    """Each output gets a name of its own, and no name is one of the model's."""
    outputs = [body.op("Identity", y, result=y.dtype) for y in outputs]
    for value in [*body.leaves, *(y for node in body.nodes for y in node.outputs)]:
        value.name = f"body_{value.name}"
    return Body(inputs, [leaf for leaf in body.leaves if leaf not in inputs], body.nodes, outputs)


def scan(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Scan", since=11, among=(F32, F64))
    shape, length = d.shape(1, 2, 0), d.randint(1, 5)
    body = Draft(d, False, g.opset, g.dtype)
    state, *elements = (body.weights(shape) for _ in range(d.randint(2, 3)))
    results = [state]
    for element in elements:
        results.append(step(body, results[-1], element))
    stacked = results[: d.randint(0, len(results))]
    axes = [d.randint(0, len(shape)) for _ in elements]
    sequences = [g.weights([*shape[:axis], length, *shape[axis:]]) for axis in axes]
    settings = {
        "body": closed(body, [state, *elements], [results[-1], *stacked]),
        "num_scan_inputs": len(elements),
        "scan_input_axes": [axis - (len(shape) + 1) * d.chance(0.3) for axis in axes] if any(axes) else None,
        "scan_input_directions": d.choice([None, [d.randint(0, 1) for _ in elements]]),
        "scan_output_axes": d.choice([None, [d.axis(len(shape) + 1) for _ in stacked] or None]),
        "scan_output_directions": d.choice([None, [d.randint(0, 1) for _ in stacked] or None]),
    }
    return g.ops("Scan", g.weights(shape), *sequences, results=[None] * (1 + len(stacked)), **settings)


def loop(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Tanh", since=11, among=(F32, F64))  # Its own first input is the count.
    shape, stacks, stops = d.shape(1, 2, 0), d.chance(), d.chance()
    body = Draft(d, False, g.opset, g.dtype)
    number, going = body.given(0, I64), body.given(True, BOOL)
    state, other = body.weights(shape), body.weights(shape)
    following = step(body, state, body.op("Add", other, body.cast(number, g.dtype)) if d.chance() else other)
    goes_on = body.op("Less", number, body.constant(d.randint(0, 4), I64)) if stops else going
    outputs = [goes_on, following, d.choice([state, other]), *[following] * stacks]
    count = None if stops and d.chance(0.3) else g.constant(d.randint(stacks, 5), I64)
    condition = g.constant(np.array(stacks or d.chance(0.8)), BOOL) if stops or d.chance() else None
    inputs = [count, condition, g.weights(shape), g.weights(shape)]
    results = [g.dtype] * (len(outputs) - 1)
    return g.ops("Loop", *inputs, results=results, body=closed(body, [number, going, state, other], outputs))
