"""Finding the data that a stored model was trained on."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from humor_jax.data.sources import DEFAULT, FRAMES, Data, Source, open_source
from humor_jax.errors import HumorJaxError
from humor_jax.runs.readings import reading_for
from humor_jax.runs.stored import Stored

log = logging.getLogger(__name__)


def source_for(
    stored: Stored, data: "Data | None", overrides: Mapping[str, Any] | None = None
) -> Source:
    """Open `data`, or else the model's training data, to be read with the model's settings."""
    return _find(stored, data).read_as(reading_for(stored, overrides))


def _find(stored: Stored, data: "Data | None") -> Source:
    recorded, kinds = stored.source, stored.data_kinds
    if data is not None:
        return open_source(data)
    if recorded and recorded not in (FRAMES, DEFAULT) and os.path.exists(recorded):
        return open_source(recorded)
    if kinds != {"sample"} and recorded != DEFAULT and (recorded or "own" in kinds):
        if recorded == FRAMES:
            origin = "frames, which it does not keep"
        elif recorded:
            origin = f"{recorded}, which is no longer there"
        else:
            origin = "its author's own data, and an export does not say where that is"
        raise HumorJaxError(f"The model was trained on {origin}. Pass --data.")
    source = open_source(None, kinds == {"sample"})
    if not recorded:
        log.info("An export has no data, so %s is used. --data chooses.", source.name)
    return source
