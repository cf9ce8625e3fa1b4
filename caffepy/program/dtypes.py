"""Element types and precisions."""

from enum import Enum

import ml_dtypes
import numpy as np

UINT8 = np.dtype(np.uint8)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

FLOATS = (BFLOAT16, FLOAT32, FLOAT64)
TYPE_CODES = {dtype: code for code, dtype in enumerate((UINT8, INT32, INT64, *FLOATS))}


def real_of(storage: np.dtype) -> np.dtype:
    """The type in which values stored as `storage` are computed."""
    return FLOAT64 if storage == FLOAT64 else FLOAT32


class Precision(Enum):
    FP32 = "FP32"
    TF32 = "TF32"
    BF16 = "BF16"
    FP64 = "FP64"

    @property
    def storage(self) -> np.dtype:
        """The type of activations and their gradients."""
        return BFLOAT16 if self is Precision.BF16 else self.real

    @property
    def real(self) -> np.dtype:
        """The type of parameters, statistics and losses."""
        return FLOAT64 if self is Precision.FP64 else FLOAT32
