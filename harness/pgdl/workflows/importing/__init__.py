"""The steps of `pgdl.import_task` that run the models."""
