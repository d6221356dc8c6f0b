"""Arrays and tensors: NumPy, SciPy's sparse matrices, PyTorch and TensorFlow."""

import math
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from pytest_dsbench.suites.ds1000.inside.data.standard import Parts
from pytest_dsbench.suites.ds1000.inside.origin import module_of

_COMPRESSED = ("csr", "csc", "bsr")
_SPARSE_FORMATS = (*_COMPRESSED, "coo", "lil", "dok", "dia")


def take_array_apart(value: Any) -> Parts:
    for module, take_apart in _BY_LIBRARY:
        if (library := sys.modules.get(module)) and (parts := take_apart(library, value)):
            return parts
    return None


@cache
def masked_as_nan() -> Any:
    return sys.modules["numpy"].float64("nan")


def without_mask(value: Any) -> Any:
    """NumPy's assertions skip masked cells, so a result could pass by masking what it does not know."""
    numpy = sys.modules["numpy"]
    if value is numpy.ma.masked:
        return masked_as_nan()
    if value.dtype.names:
        return numpy.ma.MaskedArray(value.data)
    if not numpy.ma.is_masked(value):
        return value
    kind = value.dtype.kind
    cells = value if kind in "fc" else value.astype(float if kind in "biu" else object)
    return numpy.ma.MaskedArray(cells.filled(numpy.nan))


def _numpy(numpy: Any, value: Any) -> Parts:
    kind = type(value)
    if issubclass(kind, numpy.generic):
        return "scalar", numpy.asarray(value)
    if issubclass(kind, numpy.dtype):
        return "dtype", _description(value)
    if kind is type and issubclass(value, numpy.generic) and value in numpy.sctypeDict.values():
        return "scalar type", numpy.dtype(value).char
    if not issubclass(kind, numpy.ndarray):
        return None
    if kind is not numpy.ndarray:
        return _array_subclass(numpy, value)
    order = "F" if value.flags.fnc else "C"
    if not value.dtype.hasobject:
        return "array", _description(value.dtype), value.shape, order, value.tobytes(order)
    if value.dtype.names:
        return "records", _description(value.dtype), value.shape, *(value[name] for name in value.dtype.names)
    return "objects", value.shape, *value.flat


def _array_subclass(numpy: Any, value: Any) -> Parts:
    if (masks := sys.modules.get("numpy.ma")) and isinstance(value, masks.MaskedArray):
        if value is masks.masked:
            return ("masked",)
        return "masked array", value.data, None if value.mask is masks.nomask else value.mask
    name = next((name for name in ("matrix", "recarray") if isinstance(value, getattr(numpy, name))), "ndarray")
    return "view", name, numpy.ndarray.view(value, numpy.ndarray)


def _description(dtype: Any) -> object:
    """Without padding, a structured type is a list of fields. Otherwise it needs their offsets."""
    if dtype.subdtype:
        return _description(dtype.subdtype[0]), dtype.subdtype[1]
    if not dtype.names:
        return dtype.char if dtype.kind == "T" else dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    formats, offsets = [_description(field[0]) for field in fields], [field[1] for field in fields]
    return {"names": list(dtype.names), "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize}


def _array(description: object, shape: tuple[int, ...], order: str, data: bytes) -> Any:
    numpy = sys.modules.get("numpy") or import_module("numpy")  # Importing takes a lock, and a figure has hundreds.
    dtype = numpy.dtype(description)
    if dtype.hasobject or type(data) is not bytes or len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError("an array's bytes do not fit its type and shape")
    if not data:
        return numpy.zeros(shape, dtype, order)
    return numpy.frombuffer(data, dtype).reshape(shape, order=order).copy(order)


def _objects(shape: tuple[int, ...], *items: object) -> Any:
    array = import_module("numpy").empty(len(items), object)
    for place, item in enumerate(items):
        array[place] = item
    return array.reshape(shape)


def _records(description: object, shape: tuple[int, ...], *fields: Any) -> Any:
    array = import_module("numpy").zeros(shape, description)
    for name, field in zip(array.dtype.names, fields, strict=True):
        array[name] = field
    return array


def _masked_array(data: Any, mask: Any) -> Any:
    masks = import_module("numpy.ma")
    return masks.MaskedArray(checked(data), masks.nomask if mask is None else checked(mask))


def _view(name: str, array: Any) -> Any:
    numpy = import_module("numpy")
    return checked(array).view({"matrix": numpy.matrix, "recarray": numpy.recarray, "ndarray": numpy.ndarray}[name])


def checked(array: Any) -> Any:
    if not issubclass(type(array), import_module("numpy").ndarray):
        raise TypeError("a part is not an array")
    return array


def _sparse(sparse: Any, value: Any) -> Parts:
    if not sparse.issparse(value):
        return None
    head = "sparse", value.format, "matrix" if isinstance(value, sparse.spmatrix) else "array", value.shape
    if value.format in _COMPRESSED:
        return *head, value.data, value.indices, value.indptr
    cells = value.tocoo()
    return *head, cells.data, cells.row, cells.col


def _sparse_matrix(form: str, kind: str, shape: tuple[int, int], data: Any, first: Any, second: Any) -> Any:
    """SciPy's own code trusts indices, and would read beyond an array."""
    sparse, data, first, second = import_module("scipy.sparse"), *map(checked, (data, first, second))
    if form not in _SPARSE_FORMATS or kind not in ("matrix", "array") or data.dtype.hasobject:
        raise ValueError("an unknown kind of sparse matrix")
    if form not in _COMPRESSED:
        return getattr(sparse, f"coo_{kind}")((data, (first, second)), shape).asformat(form)
    if (second[1:] < second[:-1]).any():  # Its check leaves this out if the last one is 0.
        raise ValueError("a sparse matrix's pointers must not fall")
    matrix = getattr(sparse, f"{form}_{kind}")((data, first, second), shape)
    matrix.check_format(full_check=True)
    return matrix


def _torch(torch: Any, value: Any) -> Parts:
    if type(value) is torch.Size:
        return "torch size", *value
    if type(value) is torch.dtype:
        return "torch type", str(value)
    if not issubclass(type(value), torch.Tensor):
        return None
    cells = value.detach().to_dense().resolve_conj().resolve_neg()
    cells = cells.dequantize() if cells.is_quantized else cells
    array = (cells.float() if cells.dtype is torch.bfloat16 else cells).numpy()
    is_parameter = isinstance(value, torch.nn.Parameter)
    return "torch", array, cells.dtype, value.is_sparse, value.requires_grad, is_parameter


def _torch_type(name: str) -> Any:
    torch = import_module("torch")
    dtype = vars(torch)[name.removeprefix("torch.")]
    if type(dtype) is not torch.dtype:
        raise TypeError("not a type of tensor")
    return dtype


def _torch_tensor(array: Any, dtype: Any, is_sparse: bool, learns: bool, is_parameter: bool) -> Any:
    torch = import_module("torch")
    tensor = torch.from_numpy(checked(array)).to(dtype=dtype)
    tensor = tensor.to_sparse() if is_sparse else tensor
    return torch.nn.Parameter(tensor, learns) if is_parameter else tensor.requires_grad_(learns)


def _tensorflow(tensorflow: Any, value: Any) -> Parts:
    if not module_of(type(value)).startswith(("tensorflow", "keras")):
        return None
    if isinstance(value, tensorflow.RaggedTensor):
        return "ragged", value.values, value.row_splits
    if isinstance(value, tensorflow.TensorShape) and value.rank is not None:
        return "tensor shape", *value
    is_variable = isinstance(value, tensorflow.Variable)
    if is_variable or (isinstance(value, tensorflow.Tensor) and hasattr(value, "numpy")):
        return "variable" if is_variable else "tensor", value.numpy(), value.dtype.name
    return None


def _tensor(cells: Any, dtype: str) -> Any:
    return import_module("tensorflow").constant(cells if type(cells) is bytes else checked(cells[...]), dtype)


_BY_LIBRARY = (("numpy", _numpy), ("scipy.sparse", _sparse), ("torch", _torch), ("tensorflow", _tensorflow))

ARRAY_BUILDERS: dict[str, Callable[..., Any]] = {
    "array": _array,
    "objects": _objects,
    "records": _records,
    "scalar": lambda array: checked(array)[()],
    "dtype": lambda description: import_module("numpy").dtype(description),
    "scalar type": lambda letter: import_module("numpy").dtype(letter).type,
    "masked": lambda: import_module("numpy.ma").masked,
    "masked array": _masked_array,
    "view": _view,
    "sparse": _sparse_matrix,
    "torch": _torch_tensor,
    "torch size": lambda *sizes: import_module("torch").Size(sizes),
    "torch type": _torch_type,
    "tensor": _tensor,
    "variable": lambda *parts: import_module("tensorflow").Variable(_tensor(*parts)),
    "tensor shape": lambda *sizes: import_module("tensorflow").TensorShape(sizes),
    "ragged": lambda *parts: import_module("tensorflow").RaggedTensor.from_row_splits(*parts[:2]),
}
