"""A sweep's data, which each process opens and parses once for all the cells that it handles."""

from humor_jax.config.schema import Recipe, models_of
from humor_jax.data.sources import Data, Source
from humor_jax.stages.recipe import source_of


class Sources:
    """Hands out the `Source` for a recipe. A source remembers the rows that it has parsed."""

    def __init__(self, data: "Data | None") -> None:
        self.data = data
        self._opened: dict[bool, Source] = {}  # Keyed by whether the recipe asks for the sample.

    def for_recipe(self, recipe: Recipe) -> Source:
        models = models_of(recipe)
        wants_sample = all(model.data.sample for model in models)
        if wants_sample not in self._opened:
            self._opened[wants_sample] = source_of(recipe, self.data)
        return self._opened[wants_sample].read_as(models[0].data)
