"""The frameworks' global settings that change what code computes, each with the value that pgdl works under."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _Setting:
    module: str  # `read` and `write` take it. A setting matters only once its module has been imported
    title: str
    standard: Any
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], None]

    @property
    def name(self) -> str:
        return f"{self.module} {self.title}"


def _of_keras(module: str) -> list[_Setting]:
    def of_backend(title: str, standard: Any) -> _Setting:
        return _Setting(
            module,
            title,
            standard,
            lambda keras: getattr(keras.backend, title)(),
            lambda keras, value: getattr(keras.backend, f"set_{title}")(value),
        )

    policy = _Setting(
        module,
        "policy",
        "float32",
        lambda keras: keras.mixed_precision.global_policy().name,
        lambda keras, name: keras.mixed_precision.set_global_policy(name),
    )
    return [
        of_backend("floatx", "float32"),
        of_backend("epsilon", 1e-7),
        of_backend("image_data_format", "channels_last"),
        policy,
    ]


def _set_eager_execution(tf: Any, enabled: bool) -> None:
    if enabled:
        tf.compat.v1.reset_default_graph()  # TensorFlow refuses once the default graph has been used
        tf.compat.v1.enable_eager_execution()
    else:
        tf.compat.v1.disable_eager_execution()


_SETTINGS = (
    _Setting("tensorflow", "eager execution", True, lambda tf: tf.executing_eagerly(), _set_eager_execution),
    _Setting(
        "tensorflow",
        "eager functions",
        False,
        lambda tf: tf.config.functions_run_eagerly(),
        lambda tf, enabled: tf.config.run_functions_eagerly(enabled),
    ),
    _Setting(
        "jax",
        "64 bits",
        False,
        lambda jax: jax.config.jax_enable_x64,
        lambda jax, enabled: jax.config.update("jax_enable_x64", enabled),
    ),
    _Setting(
        "torch",
        "default type",
        "float32",
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
    ),
    _Setting(
        "torch",
        "gradients",
        True,
        lambda torch: torch.is_grad_enabled(),
        lambda torch, enabled: torch.set_grad_enabled(enabled),
    ),
    *_of_keras("keras"),
    *_of_keras("tf_keras"),
)
# These say what the caller is in the middle of, and change no value.
MODES = ("tensorflow eager execution", "tensorflow eager functions", "torch gradients")


def read_settings() -> dict[str, Any]:
    """Those of the frameworks that have been imported, by name."""
    return {setting.name: setting.read(module) for setting, module in _in_use()}


def write_settings(values: Mapping[str, Any]) -> None:
    """A setting that `values` lacks gets its standard value, whatever the user's `keras.json` says."""
    for setting, module in _in_use():
        wanted = values.get(setting.name, setting.standard)
        if setting.read(module) != wanted:
            setting.write(module, wanted)


def _in_use() -> list[tuple[_Setting, Any]]:
    return [(setting, module) for setting in _SETTINGS if (module := sys.modules.get(setting.module))]
