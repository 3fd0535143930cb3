"""What each operator means, in PyTorch where it has a gradient, and otherwise by onnx.reference."""

from collections.abc import Sequence

from torch import Tensor

from ..dtypes import FLOATS, SMALL
from ..node import Node
from . import (
    attention,
    elementwise,
    fused,
    loops,
    movement,
    normalise,
    packed,
    quantised,
    recurrent,
    reduction,
    resize,
    runtime_attention,
    windows,
)
from .reference import Form, by_reference

FORMS: dict[str, Form] = {
    op: form
    for family in (
        attention,
        elementwise,
        fused,
        movement,
        normalise,
        packed,
        quantised,
        recurrent,
        reduction,
        resize,
        runtime_attention,
        windows,
    )
    for op, form in family.FORMS.items()
}
INTEGER_FORMS = movement.INTEGER_FORMS | reduction.INTEGER_FORMS | windows.INTEGER_FORMS
# These select or convert, and so every runtime must give the same number.
EXACT = {
    *movement.MOVES.split(),
    "Abs",
    "Neg",
    "Sign",
    "Relu",
    "Clip",
    "Max",
    "Min",
    "Floor",
    "Ceil",
    "Round",
    "Where",
    "Cast",
}
EXACT |= {"CastLike", "TopK", "ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool", "Hardmax", "ThresholdedRelu"}
EXACT |= {"OneHot", "EyeLike", "ConstantOfShape"}


def has_floats(node: Node) -> bool:
    return any(x and x.dtype in FLOATS for x in node.inputs)


def is_differentiable(node: Node) -> bool:
    if any(y.dtype in SMALL for y in node.outputs):
        return False
    return node.op in FORMS or not has_floats(node) or all(y.dtype not in FLOATS for y in node.outputs)


def evaluate(node: Node, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    form = (FORMS if has_floats(node) else INTEGER_FORMS).get(node.op) or packed.WITHOUT_GRADIENTS.get(
        node.op, by_reference
    )
    results = (elementwise.cast if node.op.startswith("Cast") else form)(node, *inputs)
    return [results] if isinstance(results, Tensor) else list(results)[: len(node.outputs)]


FORMS |= loops.forms(evaluate)
