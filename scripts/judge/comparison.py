"""Whether one runtime's results are another's, at the precision of the types that they went through."""

import numpy as np

from .draft import Draft
from .dtypes import BF16, F16, F32, F64, FLOATS, GRADC_NAMES, Array, DType, dtype_of, epsilon, numpy_type
from .replay import Results

TOLERANCES = {None: 0, F64: 1e-9, F32: 2e-5, F16: 4e-3, BF16: 3e-2}
MARGIN = 4  # Times the furthest that rounding was seen to move an element.
MASK_SIZE = 1e3  # Larger numbers say nothing of the size of their neighbours' errors.


def precisions(draft: Draft) -> dict[str, tuple[DType, DType | None]]:
    """Each result's type, and the type whose rounding it is allowed."""
    found = {y.name: (y.dtype, y.precision) for y in draft.outputs}
    floats = [y.dtype for node in draft.nodes for y in node.outputs if y.dtype in FLOATS]
    return found | {f"grad.{x.name}": (x.dtype, max([x.dtype, *floats], key=epsilon)) for x in draft.params()}


def wrong_elements(got: Array, want: Array, precision: DType | None, reach: Array | float) -> Array:
    if dtype_of(got) not in FLOATS:
        return np.asarray((got != want) & (reach == 0))
    got, want = got.astype(np.float64), want.astype(np.float64)
    ordinary = want[abs(want) < MASK_SIZE]
    scale = max(1, np.sqrt(np.mean(ordinary**2))) if ordinary.size else 1
    is_close = np.isfinite(want) & (abs(got - want) <= TOLERANCES[precision] * (abs(want) + scale) + MARGIN * reach)
    return np.asarray(~(is_close | (got == want) | (np.isnan(got) & np.isnan(want)) | np.isinf(reach)))


def difference(draft: Draft, got: Results, want: Results, reach: Results | None = None) -> str | None:
    """Describes the first result that differs."""
    for name, (dtype, precision) in precisions(draft).items():
        if name not in got:
            return f"{name} is missing"
        a, b = got[name], want[name].astype(numpy_type(dtype))
        if a.dtype != b.dtype or a.shape != b.shape:
            return f"{name} is {GRADC_NAMES[dtype_of(a)]}{list(a.shape)}, not {GRADC_NAMES[dtype]}{list(b.shape)}"
        may_round = precision is not None and reach is not None and reach[name].shape == a.shape
        wrong = wrong_elements(a, b, precision, reach[name] if reach and may_round else 0)
        if name.startswith("grad."):
            wrong = wrong & np.isfinite(b.astype(np.float64))  # PyTorch's NaN is no derivative to be held to.
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            return f"{name}{list(at)} is {a[at]}, not {b[at]} ({wrong.sum()} of {wrong.size} differ)"
    return None


def as_gradc_would_give(draft: Draft, results: Results) -> Results:
    return {name: results[name].astype(numpy_type(dtype)) for name, (dtype, _) in precisions(draft).items()}
