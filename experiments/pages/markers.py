"""Reading and replacing a page's generated blocks.

A block lies between a line `<!-- NAME -->` and a line `<!-- end -->`. The rest is left alone.
"""

import re

from experiments import ROOT
from humor_jax.files import write_text

_BLOCK = re.compile(r"(?ms)^<!-- ([\w.-]+) -->\n(.*?)^<!-- end -->$")


def read(page):
    """The generated text that a page holds, by name."""
    return dict(_BLOCK.findall(_path(page).read_text("utf-8")))


def write(page, blocks):
    if read(page).keys() != blocks.keys():
        raise SystemExit(f"{_path(page)} must have exactly these blocks: {', '.join(blocks)}.")
    old = _path(page).read_text("utf-8")
    new = _BLOCK.sub(lambda found: f"<!-- {found[1]} -->\n{blocks[found[1]]}<!-- end -->", old)
    write_text(_path(page), new)


def _path(page):
    return ROOT / f"docs/{page}.md"
