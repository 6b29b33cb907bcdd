"""What finding mismatches adds to a default fit on ten sites, and whether it cries wolf on evenly dealt rows.

python benchmarks/mismatches.py DATA [NAME...]
"""

import sys
import time
import warnings

import numpy as np
from public_tables import print_table, read

from relayforest import RelayForestClassifier
from relayforest.protocol.schema import totals
from relayforest.runtime import local

NAMES = ["heart", "optdigits", "spambase", "madelon", "letter", "adult"]
seconds = []


def timed(function):
    def call(*arguments):
        start = time.process_time()
        result = function(*arguments)
        seconds.append(time.process_time() - start)
        return result

    return call


def main(folder, names):
    local.mismatches = timed(local.mismatches)
    totals._percentiles, totals._odd_text = timed(totals._percentiles), timed(totals._odd_text)
    rows = []
    for name in names or NAMES:
        table = read(folder, name)
        X, y = table.drop("label", "site", strict=False), table["label"]
        sites = np.random.default_rng(0).permutation(len(y)) % 10
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            RelayForestClassifier(2).fit(X, y, sites=sites)
            seconds.clear()
            start = time.process_time()
            RelayForestClassifier(random_state=0, n_jobs=1).fit(X, y, sites=sites)
            whole = time.process_time() - start
        notice = " ".join(str(caught[-1].message).split("\n")[1:]) if caught else "none"
        rows.append([name, f"{whole:.2f}", f"{sum(seconds) / whole:.1%}", notice])
    print_table(["Table", "Fit, CPU s", "Mismatches", "Notice"], rows)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
