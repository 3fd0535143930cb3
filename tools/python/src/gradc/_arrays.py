"""The slow way in, for an array that the module cannot copy as it lies."""

import sys
from typing import Any

import numpy as np

from ._errors import BadInput


def plain(value: Any) -> Any:
    """The same values on the host, contiguous, in the machine's byte order, and if possible in a dtype of gradc's."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.is_tensor(value):
        return value.detach().to_dense().cpu().resolve_neg().contiguous()
    is_dlpack_only = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    array = np.from_dlpack(value) if is_dlpack_only else np.asarray(value)
    dtype = array.dtype.newbyteorder("=")
    if dtype.name == "bfloat16":  # That of ml_dtypes, which has no buffer format.
        dtype = np.dtype(np.float32)
    if dtype == np.uint64:
        if array.size > 0 and array.max() > np.iinfo(np.int64).max:
            raise BadInput(f"an array of uint64 holds {array.max()}, which i64 cannot hold")
        dtype = np.dtype(np.int64)
    return np.array(array, dtype=dtype, order="C")
