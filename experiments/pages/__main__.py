"""Rewrite the generated tables of the manual. `results` and `paper-tables` need the task's data."""

import argparse
import importlib

from experiments import ROOT
from experiments.pages import markers

PAGES = ("api", "distillation", "performance", "results", "paper-tables")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", help=f"any of {', '.join(PAGES)}; default: all")
    for page in parser.parse_args().pages or PAGES:
        if page not in PAGES:
            parser.error(f"{page} has no generated tables")
        module = importlib.import_module(f"experiments.pages.{page.replace('-', '_')}")
        markers.write(page, module.blocks())
        if page == "results":
            module.figure().savefig(ROOT / "docs/rmse-against-compute.png", dpi=110)
