"""The time and peak memory of `humor-jax predict` on 1, 10 and 100 times the dev file."""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from humor_jax.data.sources import open_source


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model, edits = parser.parse_args().model, open_source(None).read(1, "dev").edits
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.csv")
        for times in 1, 1, 10, 100:  # The first fills the compilation cache.
            with rows.open("w", newline="") as file:
                # Each copy is numbered, since a repeated row would be scored only once.
                csv.writer(file).writerow(["original", "edit"])
                csv.writer(file).writerows(
                    (f"{copy} {e.before}<{e.word}/>{e.after}", e.replacement)
                    for copy in range(times)
                    for e in edits
                )
            command = [sys.executable, "-m", "humor_jax", "predict", model, str(rows)]
            started = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            assert status == 0
            seconds, megabytes = time.perf_counter() - started, usage.ru_maxrss / 1024
            print(f"{times * len(edits):,} rows: {seconds:.1f} s, {megabytes:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
