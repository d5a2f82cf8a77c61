"""Measurements and the pages made from them. Run each from the repository's root, with -m."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments/results"
GRIDS = {path.stem: path for path in sorted(ROOT.glob("experiments/grids/*.yaml"))}
