"""Reading and replacing a page's generated blocks.

A block lies between a line `<!-- NAME -->` and a line `<!-- end -->`. The rest is left alone.
"""

import re

from experiments import ROOT

_BLOCK = re.compile(r"(?ms)^<!-- ([\w.-]+) -->\n(.*?)^<!-- end -->$")


def read(page):
    """The generated text that a page holds, by name."""
    return dict(_BLOCK.findall(_path(page).read_text()))


def write(page, blocks):
    if read(page).keys() != blocks.keys():
        raise SystemExit(f"{_path(page)} needs markers for these alone: {', '.join(blocks)}.")
    text = _path(page).read_text()
    _path(page).write_text(
        _BLOCK.sub(lambda found: f"<!-- {found[1]} -->\n{blocks[found[1]]}<!-- end -->", text)
    )


def _path(page):
    return ROOT / f"docs/{page}.md"
