"""Peak memory of compiled `tcav` on the speed benchmark's job, and with sets ten times as large.

python -m tests.benchmarks.tcav_memory
"""

import tempfile

import pandas as pd

from tests.benchmarks.recording import record
from tests.benchmarks.tcav_speed import DATA, measure


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = [{"job": job, "peak_gb": measure(job, folder)["peak_gb"]} for job in ("compiled", "compiled_sets_x10")]
    record("tcav_memory", {"peaks": pd.DataFrame(rows)}, f"{DATA} The tenfold sets are shifted copies.")


if __name__ == "__main__":
    main()
