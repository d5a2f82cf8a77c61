"""Run folders, Orbax checkpoints, stored models and the feature cache."""
