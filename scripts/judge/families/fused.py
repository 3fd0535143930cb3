"""The operators that ONNX Runtime's optimisers write."""

from ..draft import Draft
from ..node import MICROSOFT, Value


def fused_gelu(g: Draft) -> list[Value]:
    g.aim(MICROSOFT + "Gelu")
    return [g.op(MICROSOFT + "Gelu", g.tensor(g.dice.shape()))]
