"""Running measures on models: workers, limits, the cache, the sandbox and the cluster."""
