"""Running measures on models: planning the jobs, caching their results, and supervising the workers.

`runner.Runner` is the way in. It makes jobs (`plan`), answers what it can (`reuse`, `cache`), and has `dispatch` give
the rest to a `pool` or a `cluster`. Each of those has `supervisor`s, which hold a worker `process` to the limits while
an `evaluation.Evaluator` in it, confined by the `sandbox` or not, does the work.
"""
