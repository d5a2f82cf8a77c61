import re

from experiments.pages import api, markers
from tests.support import ROOT


def test_the_reference_is_that_of_the_docstrings():
    assert markers.read("api") == api.blocks()


def test_every_link_leads_to_a_file_and_a_heading():
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, (page.name, name, anchor)
