"""Each person's part of a privacy budget.

A site scales down whatever would overdraw a person's allowance, so no order or content of requests can cost more.
This is the Rényi filter of Feldman and Zrnic, "Individual privacy accounting via a Rényi filter" (2021).
"""

from collections.abc import Sequence

import numpy as np


class Allowance:
    """`rho` is what each person may spend, in zero-concentrated differential privacy. `people` maps rows to them."""

    def __init__(self, rho: float, people: np.ndarray) -> None:
        self.rho, self.people = rho, people
        self.spent = np.zeros(people.max(initial=-1) + 1)
        self._is_one_row_each = np.array_equal(people, np.arange(len(people)))

    @classmethod
    def joined(cls, parts: Sequence["Allowance"]) -> "Allowance":
        """The allowance for the rows of all parts, in order. It shares its record of spending with them."""
        firsts = np.cumsum([0, *(len(part.spent) for part in parts)])
        whole = cls(parts[0].rho, np.concatenate([part.people + at for part, at in zip(parts, firsts, strict=False)]))
        whole.spent = np.concatenate([part.spent for part in parts])
        for part, view in zip(parts, np.split(whole.spent, firsts[1:-1]), strict=True):
            part.spent = view
        return whole

    def charge(self, norms: np.ndarray, spend_to: float = 1.0) -> np.ndarray:
        """Pay for a release to which each row adds a vector of this L2 norm, in units of the noise's sigma.

        Returns the factor, from 0 to 1, by which each row's part must be scaled. A person whose rows' norms add
        up to L pays L² / 2, but never so much that more than the share `spend_to` of the allowance is gone.
        """
        totals = np.abs(norms, dtype=np.float64)
        if not self._is_one_row_each:
            totals = np.bincount(self.people, totals, len(self.spent))
        limit, factors = min(spend_to, 1.0) * self.rho, np.ones(len(totals))
        after = totals * totals
        after *= 0.5
        after += self.spent
        if len(short := np.flatnonzero(~(after <= limit))):  # also where a norm is not a number
            wanted, before = totals[short], self.spent[short]
            paid = np.fmin(wanted, np.sqrt(2 * (limit - before).clip(0)))
            factors[short] = np.fmax(np.divide(paid, wanted, out=np.ones(len(paid)), where=paid != wanted), 0)
            after[short] = before + paid * paid / 2
        self.spent[:] = after
        return factors if self._is_one_row_each else factors[self.people]
