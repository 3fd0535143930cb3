"""Softmax, the norms that have an operator, and the losses."""

import numpy as np

from ..draft import Draft
from ..dtypes import F32, F64, I32, I64
from ..node import Value

EPSILONS = [None, 1e-3, 0.5]


def softmax(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["Softmax", "Softmax", "LogSoftmax", "Hardmax"])
    g.aim(op)
    x = g.tensor(d.shape(1))
    return [g.op(op, x, axis=None if x.rank > 1 and d.chance(0.2) else g.axis(x))]


def layer_norm(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["LayerNormalization", "RMSNormalization"])
    g.aim(op)
    x = g.tensor(d.shape(1, empty=0))
    axis = g.axis(x) if d.chance(0.4) else None
    features = x.shape[-1 if axis is None else axis :]
    count = d.randint(1, 2) if op == "LayerNormalization" else 1
    affine = [g.weights(d.narrowed(x.shape) if d.chance(0.25) else features) for _ in range(count)]
    statistics = [F32, F32] if op == "LayerNormalization" and g.dtype != F64 and d.chance(0.2) else []
    return g.ops(op, x, *affine, results=[None, *statistics], axis=axis, epsilon=d.choice(EPSILONS))


def channel_norm(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["BatchNormalization", "BatchNormalization", "InstanceNormalization", "GroupNormalization"])
    g.aim(op, since=21 if op == "GroupNormalization" else 7)
    groups = d.randint(1, 3)
    x = g.tensor([d.randint(1, 3), groups * d.randint(1, 2), *d.shape(0 if op == "BatchNormalization" else 1, 2, 0)])
    spatial = 0 if op == "BatchNormalization" and g.opset < 9 and d.chance() else None
    shape = x.shape[1:] if spatial == 0 else x.shape[1:2]
    operands = [g.weights(shape), g.weights(shape)]
    trains = op == "BatchNormalization" and g.opset >= 14 and d.chance(0.3)
    if op == "BatchNormalization":
        operands += [g.constant(d.data(shape, F32, "ties")), g.constant(np.abs(d.data(shape, F32, "ties")) + 0.25)]
    settings = {"epsilon": d.choice(EPSILONS), "momentum": d.choice([None, 0.75]), "training_mode": trains or None}
    return g.ops(op, x, *operands, results=[None] * (1 + 2 * trains), num_groups=groups, spatial=spatial, **settings)


def other_norm(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["LpNormalization", "LRN", "MeanVarianceNormalization"])
    g.aim(op)
    if op == "LpNormalization":
        x = g.tensor(d.shape(1, empty=0))
        return [g.op(op, x, axis=g.axis(x), p=d.choice([None, 1, 2]))]
    if op == "LRN":
        x = g.tensor(d.shape(4, 4, 0))
        return [g.op(op, x, size=d.randint(1, 5), alpha=d.choice([None, 0.5]), beta=d.choice([None, 0.5]), bias=2.0)]
    # Its definition subtracts two means of squares, so it has digits only where the values are well apart.
    x = g.tensor([d.randint(2, 3), 2, 3, 4], palette="plain")
    return [g.op(op, x, axes=d.choice([None, [1, 2, 3], [2, 3]]))]


def loss(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
    g.aim(op)
    x = g.tensor(d.shape(2, 4, 0))
    ignored = d.choice([None, None, 0, -1, -100])
    labels = d.integers(0, x.shape[1] - 1, [x.shape[0], *x.shape[2:]])
    targets = g.given(labels if ignored is None else d.sprinkled(labels, [ignored], 0.3), d.choice([I64, I32]))
    weights = g.constant(d.integers(1, 4, x.shape[1:2]) / 2) if d.chance() else None
    results = [None] * (2 if op == "SoftmaxCrossEntropyLoss" and d.chance(0.3) else 1)
    reduction = d.choice([None, "none", "sum", "mean"])
    return g.ops(op, x, targets, weights, results=results, ignore_index=ignored, reduction=reduction)
