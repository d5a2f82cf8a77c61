"""What a recipe runs: adaptation, folds, the fit, the refit and stacking."""
