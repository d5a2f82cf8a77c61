"""How well each word of a masked language model's vocabulary fits a place in a headline."""

from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Batch, Params
from humor_jax.batching.views import make_views
from humor_jax.config.schema import Config
from humor_jax.data.headlines import Edit
from humor_jax.inference.encoding import pack
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runtime.devices import Devices

DEFAULT_PROPOSER = "roberta-base"


class MaskedWords:
    def __init__(self, name: str) -> None:
        self._config, self._devices = Config(), Devices(tuple(jax.local_devices()[:1]))
        pretrained = HuggingFaceFolder.find(name)
        self._tokenizer = pretrained.tokenizer
        self._model = Siamese.of(self._config, pretrained.architecture)
        self._params = self._devices.replicate(
            pretrained.masked_lm_weights() | pretrained.weights()
        )
        ids = self._tokenizer.whole_words()
        self.words, self._ids = list(ids), np.array(list(ids.values()), int)

    def log_probabilities(self, places: Sequence[Edit]) -> NDArray:
        """[places, words], with each place's span masked."""
        # A word is another token with no space before it, so a headline's first gets a lead-in.
        places = [place._replace(before=place.before or "News: ") for place in places]
        views = make_views(places, self._config.views, self._tokenizer)
        masks, back = np.unique(views.examples[:, 1], return_inverse=True)
        packed, found = pack(views, masks, self._devices), np.empty((len(masks), len(self._ids)))
        for batch, (rows,) in zip(packed.batches, packed.places, strict=True):
            guesses = np.asarray(_guess(self._model, self._params, batch))
            found[rows[rows < len(masks)]] = guesses[rows < len(masks)][:, self._ids]
        return found[back]


@jax.jit(static_argnums=0)
def _guess(model: Siamese, params: Params, batch: Batch) -> jax.Array:
    return jax.nn.log_softmax(model.logits(params, jax.tree.map(lambda x: x[0], batch)))
