"""New models for the experiments that need them."""

import numpy as np

import pgdl
from pgdl import toolkit

_TARGET_ACCURACY = 0.99


def small_network(shape: tuple[int, ...], classes: int) -> "pgdl.Tensor":
    """For data that comes with no model."""
    import keras
    from keras import layers

    blocks = [
        [layers.Conv2D(width, 3, padding="same", activation="relu"), layers.MaxPooling2D(padding="same")]
        for width in (16, 32)
    ]
    body = [layer for block in blocks for layer in block] if len(shape) == 3 else []
    return keras.Sequential(
        [keras.Input(shape), *body, layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(classes)]
    )


def retrain(net: pgdl.Network, data: pgdl.Data, epochs: int, title: str) -> pgdl.Network:
    """The same architecture, trained from new weights with Adam until it fits `data`, or for `epochs`."""
    import keras

    keras.utils.set_random_seed(int(data.rng(title).integers(2**31)))
    model = keras.models.clone_model(net.model)
    loss = "binary" if model.output_shape[-1] == 1 else "sparse_categorical"
    squashed = not np.allclose(net.model(data.x[:4])[:, -1], net.logits(data.x[:4])[:, -1], atol=1e-3)
    model.compile(
        keras.optimizers.Adam(2e-3),
        lambda y, output: getattr(keras.losses, f"{loss}_crossentropy")(y, output, from_logits=not squashed),
        steps_per_execution=64,
        jit_compile=keras.backend.backend() == "jax",
    )
    with toolkit.progress(title, epochs) as advance:

        def end_epoch(*_: object) -> None:
            advance(1)
            model.stop_training = (
                pgdl.Network(model, input_shape=net.input_shape).accuracy(data.sample(2000)) >= _TARGET_ACCURACY
            )

        model.fit(
            data.x, data.y, 64, epochs, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=end_epoch)]
        )
    return pgdl.Network(model, input_shape=net.input_shape)
