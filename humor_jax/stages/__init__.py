"""The stages of a recipe: a teacher's grading, adaptation, folds, the fit, the refit and stacking.

Start reading at `recipe.train_recipe`. It calls `run.fit` for each stage, which calls the loop.
"""
