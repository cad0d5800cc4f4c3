"""Deep pNML beside a plain Keras `fit` for each label."""

import math

import pgdl
from timing import heading, show, watched


def pnml(**_):
    import keras
    from keras import layers

    from pgdl.tasks.specimens import clustered_data
    from pgdl_measures import pnml

    def plain_fit(net, data, count, tuning):
        """Seconds for one label, with the frozen layers run at every step and the compiled step reused."""
        model = net.model
        for layer in [layer for layer in model.layers if layer.weights][:-count]:
            layer.trainable = False
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(tuning.learning_rate, tuning.momentum), loss)
        model.fit(data.x[:300], data.y[:300], tuning.batch_size, verbose=0)
        with watched() as whole:
            model.fit(data.x, data.y, tuning.batch_size, tuning.epochs, verbose=0)
        return whole["s"]

    def perceptron():
        return [keras.Input((784,)), layers.Dense(10, "relu"), layers.Dense(10)]

    def convolutional():
        convolutions = [layers.Conv2D(width, 3, step, "same", activation="relu") for width, step in blocks]
        return [keras.Input((32, 32, 3)), *convolutions, layers.GlobalAveragePooling2D(), layers.Dense(10)]

    blocks = [(16, 1), (16, 1), (32, 2), (32, 1), (64, 2), (64, 2), (64, 1)]
    heading("pNML: ten epochs", "network", "layers", "inputs", "Keras fit, s a label", "ours, s a label", "ratio")
    cases = [(perceptron, 60_000, 1, 100), (perceptron, 60_000, 2, 20), (convolutional, 2000, 3, 2)]
    for build, examples, count, inputs in cases:
        net, tuning = pgdl.Network(keras.Sequential(build())), pnml.Tuning(learning_rate=1e-4)
        data = clustered_data(net.input_shape, 10, examples)
        with watched() as whole:
            pnml.predict(net, data, data.x[:inputs] / 2, count, tuning)
        ours, theirs = whole["s"] / (10 * inputs), plain_fit(net, data, count, tuning)
        show(build.__name__, count, inputs, theirs, ours, math.floor(theirs / ours))
