"""Reducing a stored config to what is safe to hand to Keras.

Keras imports the modules that a config names, unpacks its bytecode, and opens the paths in it. So it never sees a
stored config, only a copy in which every class and function is one of its own that does arithmetic.
"""

import abc
from typing import Any

from pgdl.importers.unreadable import CUSTOM_OBJECTS_LOADER

_HOLDS_CODE = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_HOLDS_CODE |= {"InstanceMethod", "InstanceProperty", "ClassMethod"}
_READS_VOCABULARY = {"StringLookup", "IntegerLookup", "TextVectorization", "FeatureSpace", "DenseFeatures"}
_VALUES = {"__tuple__", "__numpy__", "__tensor__", "__keras_tensor__", "__slice__", "__ellipsis__", "__bytes__"}
_VALUES |= {"TensorShape"}
_KERAS_PACKAGES = ("keras", "tf_keras", "keras_core", "tensorflow", "builtins")
_ENTRY_KEYS = ("name", "inbound_nodes", "build_config", "shared_object_id")
TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")


class Refused(ValueError):
    """The cause and the fix, for a message that begins with the file's name."""


class Dialect(abc.ABC):
    """What differs between the configs of Keras 2 and Keras 3."""

    @abc.abstractmethod
    def class_names(self) -> set[str]:
        """The layers, models and settings that this Keras has."""

    @abc.abstractmethod
    def training_names(self) -> set[str]:
        """Its initializers, regularizers and constraints, in every spelling."""

    @abc.abstractmethod
    def activation(self, name: str) -> Any:
        """What stands for this activation in a config, or None if there is no such activation."""

    @abc.abstractmethod
    def value(self, entry: dict[str, Any]) -> Any:
        """What stands for a tuple, array or slice, whose parts have been vetted."""

    @abc.abstractmethod
    def entry(self, entry: dict[str, Any], module: str | None) -> Any:
        """What stands for an object of a known class, whose arguments have been vetted."""

    def vetted(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self.vetted(part) for part in item]
        if not isinstance(item, dict):
            return item
        if "class_name" in item and item["class_name"] not in _VALUES:
            return self._object(item)
        parts = {key: self.vetted(part) for key, part in item.items()}
        return self.value(parts) if "class_name" in item else parts

    def _object(self, stored: dict[str, Any]) -> Any:
        name = stored["class_name"]
        check_runs_no_code(name)
        if not (_is_from_keras(stored) and name in self.class_names()):
            label = stored["config"] if name == "function" else name
            raise Refused(
                f"it needs {label!r}, which is not part of Keras, and no code is run to open a model. "
                f"{CUSTOM_OBJECTS_LOADER}"
            )
        entry = {key: self.vetted(stored[key]) for key in _ENTRY_KEYS if key in stored}
        entry |= {"class_name": name, "config": self.arguments(stored.get("config") or {})}
        return self.entry(entry, stored.get("module"))

    def arguments(self, stored: Any) -> Any:
        if not isinstance(stored, dict):  # before Keras 2.2.3, a Sequential's config was the list of its layers
            return self.vetted(stored)
        arguments = {}
        for key, item in stored.items():
            if key.endswith(TRAINING_ONLY):
                # A custom one has no bearing on a trained model, so the layer's default takes its place.
                if self._is_builtin_training_setting(item):
                    arguments[key] = self.vetted(item)
            elif key.endswith("activation"):
                arguments[key] = self._activation(item)
            else:
                arguments[key] = self.vetted(item)
        return arguments

    def _is_builtin_training_setting(self, item: Any) -> bool:
        if isinstance(item, dict):
            return _is_from_keras(item) and item.get("class_name") in self.training_names()
        return isinstance(item, str) and item in self.training_names()

    def _activation(self, item: Any) -> Any:
        if isinstance(item, dict) and item.get("class_name") == "function" and _is_from_keras(item):
            item = item["config"]
        if not isinstance(item, str):
            return self.vetted(item)
        if (activation := self.activation(item)) is None:
            raise Refused(
                f"its activation {item!r} is not one of Keras's, and no code is run to open a model. "
                f"{CUSTOM_OBJECTS_LOADER}"
            )
        return activation


def check_runs_no_code(name: str) -> None:
    if name in _HOLDS_CODE or name == "__lambda__":
        what = "lambda function" if name == "__lambda__" else f"{name} layer"
        raise Refused(
            f"it has a {what}, which is refused since it can run code. Save it with Keras's own layers, such as "
            f"Rescaling. {CUSTOM_OBJECTS_LOADER}"
        )
    if name in _READS_VOCABULARY:
        raise Refused(
            f"it has a {name} layer, which is refused since it can open files. Save the part of the model that "
            "follows it, and give that numbers."
        )


def _is_from_keras(stored: dict[str, Any]) -> bool:
    """A user's class may share its name with one of Keras's. Only the newer formats record the difference."""
    return "module" not in stored or str(stored["module"]).split(".")[0] in _KERAS_PACKAGES
