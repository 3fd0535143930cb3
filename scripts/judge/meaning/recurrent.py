"""RNN, GRU and LSTM. Each row runs for its own length, as a packed sequence does in PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ..node import Node
from .elementwise import clip, hard_sigmoid
from .reference import Form

Activation = Callable[[Tensor], Tensor]

# Each with how many of alpha and beta it takes.
ACTIVATIONS: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "Relu": (0, torch.relu),
    "Tanh": (0, torch.tanh),
    "Sigmoid": (0, torch.sigmoid),
    "Softsign": (0, functional.softsign),
    "Softplus": (0, functional.softplus),
    "LeakyRelu": (1, functional.leaky_relu),
    "ThresholdedRelu": (1, lambda x, alpha: torch.where(x > alpha, x, 0)),
    "Elu": (1, functional.elu),
    "Affine": (2, lambda x, alpha, beta: alpha * x + beta),
    "ScaledTanh": (2, lambda x, alpha, beta: alpha * (beta * x).tanh()),
    "HardSigmoid": (2, hard_sigmoid),
}
DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def activations_of(node: Node, directions: int) -> list[Activation]:
    def apply(name: str, parameters: list[float], x: Tensor) -> Tensor:
        return ACTIVATIONS[name][1](x, *parameters)

    supplies = [iter(node.get("activation_alpha", [])), iter(node.get("activation_beta", []))]
    names = node.get("activations", DEFAULTS[node.op] * directions)
    return [partial(apply, name, [next(one) for one in supplies[: ACTIVATIONS[name][0]]]) for name in names]


@dataclass
class Cell:
    node: Node
    activations: Sequence[Activation]
    w: Tensor
    r: Tensor
    bias: Tensor
    peepholes: Tensor

    def gate(self, which: int, x: Tensor) -> Tensor:
        limit = self.node.get("clip")
        return self.activations[which](x if limit is None else clip(x, -limit, limit))

    def step(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        w_bias, r_bias = self.bias.chunk(2)
        fed, recurred = self.w @ x + w_bias, self.r @ h + r_bias
        if self.node.op == "RNN":
            return self.gate(0, fed + recurred), c
        if self.node.op == "GRU":
            update, reset = (self.gate(0, gate) for gate in (fed + recurred).chunk(3)[:2])
            after = self.r.chunk(3)[2] @ (reset * h) + r_bias.chunk(3)[2]
            memory = reset * recurred.chunk(3)[2] if self.node.get("linear_before_reset") else after
            return (1 - update) * self.gate(1, fed.chunk(3)[2] + memory) + update * h, c
        (i, o, f, g), (peep_i, peep_o, peep_f) = (fed + recurred).chunk(4), self.peepholes.chunk(3)
        i = self.gate(0, i + peep_i * c)
        c = (1 - i if self.node.get("input_forget") else self.gate(0, f + peep_f * c)) * c + i * self.gate(1, g)
        return self.gate(0, o + peep_o * c) * self.activations[2](c), c


def recurrent(node: Node, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None) -> list[Tensor]:
    bias, lengths, *initial, peepholes = [*optional, None, None, None, None, None][:5]
    swap: Activation = (lambda t: t.transpose(0, 1)) if node.get("layout") else (lambda t: t)
    x = swap(x)
    (steps, batch, _), (directions, gates, width) = x.shape, r.shape
    first_h, first_c = (x.new_zeros(directions, batch, width) if one is None else swap(one) for one in initial)
    bias = x.new_zeros(directions, 2 * gates) if bias is None else bias
    peepholes = x.new_zeros(directions, 3 * width) if peepholes is None else peepholes
    activations, count = activations_of(node, directions), len(DEFAULTS[node.op])
    y, last_h, last_c = x.new_zeros(steps, directions, batch, width), first_h.clone(), first_c.clone()
    for d in range(directions):
        cell = Cell(node, activations[d * count :], w[d], r[d], bias[d], peepholes[d])
        for row in range(batch):
            h, c = first_h[d, row], first_c[d, row]
            times = range(steps if lengths is None else int(lengths[row]))
            for t in reversed(times) if d == 1 or node.get("direction") == "reverse" else times:
                h, c = cell.step(x[t, row], h, c)
                y[t, d, row] = h
            last_h[d, row], last_c[d, row] = h, c
    return [y.permute(2, 0, 1, 3) if node.get("layout") else y, swap(last_h), swap(last_c)]


FORMS: dict[str, Form] = dict.fromkeys(DEFAULTS, recurrent)
