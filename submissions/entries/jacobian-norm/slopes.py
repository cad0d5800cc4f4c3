import tensorflow as tf


def relative_slopes(model, images):
    with tf.GradientTape() as tape:
        logits = model(images, tape=tape)
        lead = tf.reduce_max(logits, axis=1) - tf.reduce_mean(logits, axis=1)
    slopes = tf.reshape(tape.gradient(lead, images), (len(images), -1))
    return tf.norm(slopes, axis=1) / lead
