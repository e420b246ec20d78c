"""A model: its folder, its network, its thresholds, and the `Embedder` that runs it."""
