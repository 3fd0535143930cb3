"""ONNX's element types. A value of a narrow float type is held as f32, in which gradc and ONNX Runtime compute it."""

from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper
from torch import Tensor

Array = np.ndarray[Any, Any]
DType = int

F64, F32, F16, BF16 = TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16
I64, I32, I16, I8 = TensorProto.INT64, TensorProto.INT32, TensorProto.INT16, TensorProto.INT8
U32, U16, U8, BOOL = TensorProto.UINT32, TensorProto.UINT16, TensorProto.UINT8, TensorProto.BOOL

FLOATS = {F64: torch.float64, F32: torch.float32, F16: torch.float16, BF16: torch.bfloat16}
INTEGERS = (I64, I32, I16, I8, U32, U16, U8)
GRADC_NAMES = {F64: "f64", F32: "f32", F16: "f16", BF16: "bf16", I64: "i64", I32: "i32", I16: "i16", I8: "i8"}
GRADC_NAMES |= {U32: "u32", U16: "u16", U8: "u8", BOOL: "bool"}

# The types of 8 bits or fewer that gradc holds in a wider dtype. No model here has one as an input or an output.
SMALL_INTEGERS = {
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT4: (0, 15),
    TensorProto.INT2: (-2, 1),
    TensorProto.UINT2: (0, 3),
}
SMALL_FLOATS = [TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2]
SMALL_FLOATS += [TensorProto.FLOAT8E5M2FNUZ, TensorProto.FLOAT4E2M1]
E8M0 = TensorProto.FLOAT8E8M0
SMALL = [*SMALL_INTEGERS, *SMALL_FLOATS, E8M0]


def schema_name(dtype: DType) -> str:
    return f"tensor({TensorProto.DataType.Name(dtype).lower()})"


def numpy_type(dtype: DType) -> Any:
    return helper.tensor_dtype_to_np_dtype(dtype)


def dtype_of(array: Array) -> DType:
    return int(helper.np_dtype_to_tensor_dtype(array.dtype))


def epsilon(dtype: DType) -> float:
    return float(torch.finfo(FLOATS[dtype]).eps)


def lowest(dtype: DType) -> float:
    return float(torch.finfo(FLOATS[dtype]).min)


def limits_of(dtype: DType) -> tuple[int, int]:
    return SMALL_INTEGERS.get(dtype) or (np.iinfo(numpy_type(dtype)).min, np.iinfo(numpy_type(dtype)).max)


def rounded(x: Tensor, dtype: DType) -> Tensor:
    return x.to(FLOATS[dtype]).to(torch.float64 if dtype == F64 else torch.float32)


def held(data: Any, dtype: DType) -> Tensor:
    array = np.array(data).astype(numpy_type(dtype))
    if dtype in SMALL_INTEGERS:
        return torch.from_numpy(array.astype(np.int8))
    return torch.from_numpy(array.astype(np.float32) if dtype in (F16, BF16, *SMALL) else array)


def stored(x: Tensor, dtype: DType) -> Array:
    return np.asarray(x.detach().numpy().astype(numpy_type(dtype)))
