import csv
import io

import numpy as np

from relayforest.io.writing import write_csv


def test_formulas_become_text_and_numbers_stay_numbers():
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    plain = ["-1", "+1.5e3", "-", "<=50K", 'a,"b"', "007"]
    write_csv(file := io.BytesIO(), {"=name": risky, "b": plain, "p": np.full(6, -0.5)})
    header, *rows = csv.reader(io.StringIO(file.getvalue().decode()))
    assert header == ["'=name", "b", "p"]
    assert rows == [["'" + bad, good, "-0.5"] for bad, good in zip(risky, plain, strict=True)]
