"""The random, linear algebra, Fourier and alignment ops, as the functions that a PyTorch user would call."""

from collections.abc import Callable

from torch import Tensor

NUMERICAL_OPS: dict[str, Callable[..., Tensor]] = {}
