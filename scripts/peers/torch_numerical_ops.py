"""The random, linear algebra, Fourier and alignment ops, as the functions that a PyTorch user would call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def fourier(transform: Callable[..., Tensor], takes_complex: bool = True) -> Callable[..., Tensor]:
    def on_pairs(x: Tensor, axis: int = -1, **options: Any) -> Tensor:
        y = transform(torch.view_as_complex(x.contiguous()) if takes_complex else x, dim=axis, **options)
        return torch.view_as_real(y) if y.is_complex() else y

    return on_pairs


NUMERICAL_OPS: dict[str, Callable[..., Tensor]] = {
    "cholesky": torch.linalg.cholesky,
    "solve": torch.linalg.solve,
    "solve_triangular": torch.linalg.solve_triangular,
    "det": torch.linalg.det,
    "fft": fourier(torch.fft.fft),
    "ifft": fourier(torch.fft.ifft),
    "rfft": fourier(torch.fft.rfft, takes_complex=False),
    "irfft": fourier(torch.fft.irfft),
    "ctc_loss": functional.ctc_loss,
}

# These draw other numbers than gradc's, so only their speed can be compared.
RANDOM_OPS: dict[str, Callable[..., Tensor]] = {
    "random_uniform": lambda shape, device: torch.rand(shape, device=device),
    "random_normal": lambda shape, device: torch.randn(shape, device=device),
    "categorical": lambda logits: torch.multinomial(logits.softmax(-1), 1)[:, 0],
}
