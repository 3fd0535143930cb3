"""The operators that ONNX Runtime's optimisers write, as what they were fused from."""

from ..node import MICROSOFT
from . import elementwise
from .reference import Form

FORMS: dict[str, Form] = {MICROSOFT + "Gelu": elementwise.FORMS["Gelu"]}
