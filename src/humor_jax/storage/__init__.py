"""Everything on disk: pretrained weights, runs, checkpoints, exports and caches."""
