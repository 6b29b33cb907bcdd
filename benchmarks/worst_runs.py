"""How often a single run goes wrong, on the tests' awkward tables. They are made up, so the folder is not read."""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from public_tables import MODES, print_details, print_table, run_parts

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from awkward_tables import FAMILIES, is_bad_run

SEEDS = range(500, 550)


def bad_runs(seeds: Iterable[int], **settings: object) -> np.ndarray:
    """The percentage in each family."""
    return 100 * np.mean([[is_bad_run(family, seed, **settings) for family in FAMILIES] for seed in seeds], axis=0)


def families(_: Path) -> None:
    shares = np.column_stack([bad_runs(SEEDS, **mode) for mode in MODES.values()])
    lines = [
        [name, kind, f"{n_rows:,}", *(f"{share:.0f}%" for share in own)]
        for (name, (kind, n_rows, _)), own in zip(FAMILIES.items(), shares, strict=True)
    ]
    print_details([f"Bad runs of {len(SEEDS)}", "Outcome", "Rows", *MODES], lines)
    _print_summary(shares)


def _print_summary(shares: np.ndarray) -> None:
    """For each outcome, the mean over its families and the worst of them."""
    names, kinds = np.array(list(FAMILIES)), np.array([kind for kind, *_ in FAMILIES.values()])
    lines = []
    for kind in dict.fromkeys(kinds):
        own = kinds == kind
        cells = [
            f"{one.mean():.1f}%" + (f" ({names[own][one.argmax()]}: {one.max():.0f}%)" if one.any() else "")
            for one in shares[own].T
        ]
        lines.append([kind.capitalize(), *cells])
    print_table(["Bad runs", *MODES], [*lines, ["All", *(f"{share:.1f}%" for share in shares.mean(axis=0))]])


if __name__ == "__main__":
    run_parts({"families": families}, __doc__)
