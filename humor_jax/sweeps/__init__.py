"""Sweeps: training grids of recipes, settings and seeds, and selecting among them on dev.

A grid has a row (`System`) for each thing that it compares. A row has a `Candidate` for each
combination of settings, and a candidate has a `Cell`, which is one run, for each seed. The
candidate with the best mean dev metric is selected, and only that one is scored on test.

Start reading at `sweep.run_sweep`. There a `JobQueue` hands jobs to the workers, and a `Selection`
receives each result and decides which jobs follow from it.
"""
