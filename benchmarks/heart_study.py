"""Leave-site-out on the four raw files of the UCI Heart Disease data.

python benchmarks/heart_study.py FOLDER    # that holds processed.*.data
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from public_tables import print_table

STUDY = Path(__file__).parent.parent / "examples/heart/study.toml"


def line(name, figures):
    ill, (low, high) = figures["classes"][1], figures["auc_interval"]
    cells = [
        name,
        figures["rows"],
        f"{ill['rows'] / figures['rows']:.0%}",
        f"{figures['auc']:.2f} ({low:.2f} to {high:.2f})",
    ]
    cells += [f"{ill[key]:.2f}" for key in ("sensitivity", "specificity", "calibration_slope", "calibration_intercept")]
    return [*cells, f"{figures['brier']:.3f}"]


with tempfile.TemporaryDirectory() as scratch:
    files = sorted(Path(sys.argv[1]).glob("processed.*.data"))
    command = ["train", *files, "--study", STUDY, "--seed", "1", "--json", "-o", Path(scratch, "heart.forest")]
    validation = json.loads(subprocess.check_output([sys.executable, "-m", "relayforest", *command]))["validation"]
print_table(
    ["Held out", "Rows", "Ill", "AUC (95%)", "Sensitivity", "Specificity", "Calibration slope", "Intercept", "Brier"],
    [line(site.removeprefix("processed."), one) for site, one in [*validation["by_site"].items(), ("all", validation)]],
)
