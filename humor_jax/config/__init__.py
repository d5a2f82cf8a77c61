"""The keys, the packaged recipes, and resolving a recipe to a config."""
