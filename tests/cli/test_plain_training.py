import subprocess
import sys

from small_forest import patients

TRAIN = """
import sys
from relayforest.cli import main
main("train rows.csv --label ill --site-column site --trees 2 -o m.forest".split(), standalone_mode=False)
sys.exit("scipy.special" in sys.modules)
"""


def test_training_without_metrics_does_not_import_their_statistics(tmp_path):
    patients(600, 0).write_csv(tmp_path / "rows.csv")
    subprocess.run([sys.executable, "-c", TRAIN], cwd=tmp_path, check=True)
