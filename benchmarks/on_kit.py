"""Time a submission as the 2020 starting kit would run it, in a Python with TensorFlow 2.15 or older and no pgdl.

python on_kit.py INGESTION_PROGRAM TASK SUBMISSION
"""

import importlib
import inspect
import sys
import time
from pathlib import Path

import tensorflow as tf

ingestion, task, submission = (Path(argument).resolve() for argument in sys.argv[1:])
sys.path[:0] = [str(submission), str(ingestion)]
sys.dont_write_bytecode = True
# What the entries of 2020 found under these names.
tf.enable_eager_execution = lambda: None
tf.keras.optimizers.SGD = getattr(tf.keras.optimizers, "legacy", tf.keras.optimizers).SGD

complexity = importlib.import_module("complexity").complexity
manager = importlib.import_module("data_manager").DataManager(task.name, str(task.parent))
model, dataset = manager.load_model("model_0"), manager.load_training_data()
model(tf.keras.Input(next(iter(dataset))[0].shape))
extra = {"program_dir": str(submission)} if "program_dir" in inspect.signature(complexity).parameters else {}
start = time.perf_counter()
complexity(model, dataset, **extra)
print(f"\n{time.perf_counter() - start}")
