"""Checks and conversions of the caller's arrays, for the native module too."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ewald import _ewald
from ewald._errors import InputError

Floats: TypeAlias = NDArray[np.float64]
#: Anything with the buffer protocol or DLPack: an array of NumPy, PyTorch, CuPy or JAX.
Tensor: TypeAlias = Any

# DLPack's numbers.
_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13


def _device_of(value: Any) -> tuple[int, int]:
    kind, number = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (_CPU, 0)
    return kind, number


def is_on_gpu(value: Any) -> bool:
    return type(value) is not np.ndarray and _device_of(value)[0] in (_CUDA, _CUDA_MANAGED)


def gpu_of(value: Any, name: str) -> int | None:
    """None for the host."""
    try:
        kind, number = _device_of(value)
    except (BufferError, RuntimeError, ValueError) as error:
        raise InputError(f"{name}: {error}") from error
    if kind not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
        raise InputError(f"{name}: it is neither on the host nor on an NVIDIA GPU")
    return int(number) if kind in (_CUDA, _CUDA_MANAGED) else None


def exported(value: Any, name: str, stream: int | None = None) -> Any:
    """A DLPack capsule. On a GPU, the stream then waits for the work that the caller has queued."""
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name}: expected an array with the buffer protocol or DLPack, not {type(value).__name__}")
    try:
        try:
            return value.__dlpack__(stream=stream, max_version=(1, 0))  # Only this version marks what is read-only.
        except TypeError:
            return value.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise InputError(f"{name}: {error}") from error


def empty(shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Like `numpy.empty`, in the engine's pinned memory. GPUs read and write it without a further copy on the host."""
    element = np.empty((), dtype)
    try:
        template = np.broadcast_to(element, shape)
    except (TypeError, ValueError):
        raise InputError(f"shape: expected whole numbers that are not negative, not {shape!r:.80}") from None
    if template.dtype.kind not in "biufc":
        raise TypeError(f"dtype: expected a type of numbers, not {template.dtype}")
    return _ewald.pinned_bytes(template.nbytes).view(template.dtype).reshape(template.shape)


def _from_gpu(value: Any, name: str) -> Any:
    to_host: dict[str, Any] = {"device": "cpu"}  # NumPy before 2.1 refuses it.
    try:
        return np.from_dlpack(value, **to_host)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name}: it is read on the host, and could not be copied there: {error}") from error


def as_numpy(value: Any, name: str) -> NDArray[Any]:
    """An array of numbers on the host, without a copy if it is one."""
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return value
    if gpu_of(value, name) is not None:
        value = _from_gpu(value, name)
    if isinstance(value, np.ma.MaskedArray) and np.any(value.mask):
        raise InputError(f"{name}: it has masked values; fill them")
    try:
        has_only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array: NDArray[Any] = np.from_dlpack(value) if has_only_dlpack else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{name}: expected an array of numbers: {error}") from error
    if array.dtype.kind not in "biufc":
        found = f"one of {array.dtype}" if array.ndim else type(value).__name__
        raise TypeError(f"{name}: expected an array of numbers, not {found}")
    return array


def on_host(value: Any, name: str, dtype: DTypeLike) -> NDArray[Any]:
    """A contiguous array of this type. No value changes, but for the rounding of reals."""
    array, wanted = as_numpy(value, name), np.dtype(dtype)
    if array.dtype != wanted:
        if array.dtype.kind == "c" and wanted.kind != "c":
            raise TypeError(f"{name}: it holds {array.dtype}, but must hold real numbers")
        with np.errstate(invalid="ignore", over="ignore"):
            converted = array.astype(wanted, order="C")
        if wanted.kind in "biu" and not np.can_cast(array.dtype, wanted) and (changed := converted != array).any():
            raise InputError(f"{name}: it has the value {array[changed].flat[0]}, which {wanted} cannot hold")
        return converted
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy(order="C")


def counts(value: Any, name: str) -> Any:
    """A frame's pixels as the decoder takes them: contiguous integers of up to 32 bits, or int32 in any layout."""
    if is_on_gpu(value) and str(getattr(value, "dtype", "int32")).removeprefix("torch.") == "int32":
        return value
    array = as_numpy(value, name)
    if array.dtype == np.int32 and array.flags.aligned:
        return array
    is_narrow = array.dtype.kind in "iu" and array.itemsize <= 4
    return on_host(array, name, array.dtype.newbyteorder("=") if is_narrow else np.int32)


def flags(value: Any, name: str) -> NDArray[np.uint8]:
    """A byte for each value, which is 0 where that is."""
    array = as_numpy(value, name)
    return (array if array.dtype == np.bool_ else array != 0).view(np.uint8)
