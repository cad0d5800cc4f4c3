"""Live models of Keras 3, and of Keras 2 (tf_keras), as graphs."""
