"""The schema of a recipe, the packaged recipes, and the code that resolves one to a config."""
