"""The APIs of 2020 that competition submissions call. They stand only while a submission's code runs."""

import builtins
import collections
import collections.abc
import contextlib
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from scipy.sparse.linalg import LinearOperator
from tf_keras import src as keras2_internals
from tf_keras.api._v1 import keras as keras2_v1
from tf_keras.api._v2 import keras as keras2

from pgdl.importers.keras_files.keras2 import default_settings

# Where a module of Keras 2 is now, by the name under which a submission imports it.
_MOVED = {
    "keras": keras2.__name__,
    "tensorflow.keras": keras2.__name__,
    "tensorflow.compat.v2.keras": keras2.__name__,
    "tensorflow.compat.v1.keras": keras2_v1.__name__,
    "tensorflow.python.keras": keras2_internals.__name__,
}
_PRESENT_DAY_PACKAGES = ("keras", "tf_keras", "tensorflow", "pgdl")
_OPTIMIZERS = ("Optimizer", "SGD", "Adam", "Adamax", "Adadelta", "Adagrad", "Ftrl", "Nadam", "RMSprop")
_ABSENT = object()


@contextlib.contextmanager
def apis_of_2020() -> Iterator[None]:
    keras_shortcuts = {name: getattr(keras2, name) for name in ("losses", "metrics", "optimizers", "initializers")}
    changes: list[tuple[ModuleType, dict[str, Any]]] = [
        (builtins, {"__import__": _importing_keras2(builtins.__import__)}),
        (tf, {"keras": keras2, **keras_shortcuts}),
        (tf.compat.v2, keras_shortcuts),
        (tf.compat.v1, {"keras": keras2_v1}),
        (sys.modules["tensorflow.python"], {"keras": keras2_internals}),
        # Those of Keras 2.11 and later ignore `lr`, and serve only the variables that they first saw.
        (keras2.optimizers, {name: getattr(keras2.optimizers.legacy, name) for name in _OPTIMIZERS}),
        (tf, {"enable_eager_execution": lambda *_, **__: None, "reshape": _taking_scalar_shapes(tf.reshape)}),
        (np, {"int": int, "float": float, "complex": complex, "object": object, "str": str, "float_": np.float64}),
        (np, {"product": np.prod, "alltrue": np.all, "Inf": np.inf, "infty": np.inf, "NaN": np.nan}),
        (collections, {name: getattr(collections.abc, name) for name in collections.abc.__all__}),
    ]
    with contextlib.ExitStack() as stack:
        stack.enter_context(default_settings())
        stack.enter_context(mock.patch.object(LinearOperator, "_init_dtype", _probe_with_floats))
        for module, attributes in changes:
            for name, value in attributes.items():
                # mock.patch would look the name up, and NumPy warns about those that it dropped.
                stack.callback(_restore, module, name, vars(module).get(name, _ABSENT))
                setattr(module, name, value)
        yield


def _restore(module: ModuleType, name: str, value: Any) -> None:
    if value is _ABSENT:
        delattr(module, name)
    else:
        setattr(module, name, value)


def _importing_keras2(ordinary_import: Any) -> Any:
    """An `__import__` under which Keras is Keras 2. `sys.modules` is left alone, since Keras 3 may be in use too."""

    def run(name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0) -> Any:
        importer = str((globals or {}).get("__name__")).partition(".")[0]
        root = next((root for root in _MOVED if f"{name}.".startswith(f"{root}.")), None)
        if level or root is None or importer in _PRESENT_DAY_PACKAGES:
            return ordinary_import(name, globals, locals, fromlist, level)
        below = name.removeprefix(root)
        try:
            module = ordinary_import(_MOVED[root] + below, fromlist=fromlist or ["__name__"])
        except ModuleNotFoundError:  # such as keras.layers.core, which was never public
            module = ordinary_import(keras2_internals.__name__ + below, fromlist=fromlist or ["__name__"])
        if fromlist:
            return module
        return keras2 if root == "keras" else tf  # `import a.b` binds `a`

    return run


def _taking_scalar_shapes(reshape: Any) -> Any:
    def run(tensor: Any, shape: Any, name: str | None = None) -> Any:
        is_scalar = isinstance(shape, int | np.integer) or (tf.is_tensor(shape) and shape.shape == ())
        return reshape(tensor, [shape] if is_scalar else shape, name)

    return run


def _probe_with_floats(operator: Any) -> None:
    """SciPy now probes with int8, which TensorFlow's functions refuse."""
    if operator.dtype is None:
        operator.dtype = np.asarray(operator.matvec(np.zeros(operator.shape[-1]))).dtype
