"""The stages of a recipe: adaptation, folds, the fit, the refit and stacking.

Start reading at `recipe.train_recipe`. It calls `run.fit` for each stage, which calls the loop.
"""
