"""The relay under noise, one depth at a time. The coordinator draws candidate splits without seeing any row, and a
site picks one for each leaf by the exponential mechanism."""

from typing import Any, ClassVar

import numpy as np

from relayforest import tuning
from relayforest.forest.splits import StoredSplits
from relayforest.packing import integers, require
from relayforest.protocol.messages import Steps
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.row_sums import Noise, Paid
from relayforest.protocol.site import Site
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.growth import site_orders
from relayforest.protocol.training.plan import Batch
from relayforest.protocol.training.scoring import ScoredRows
from relayforest.protocol.wire.mirror import checked_ids
from relayforest.trees.nodes import MISSING_LEFT, NODE, PAYLOAD, RULE, SUBSET, Extension, pack_rules
from relayforest.trees.partitions import sum_by_side
from relayforest.trees.route import leaf_cells

_CANDIDATES = tuning.RELAY_CANDIDATES


class ChooseSplits(Paid, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "For each leaf of the trees that visit the site, which of a few candidate splits it prefers. The choice is "
        "random, and leans towards the split that suits its rows."
    )
    reply_type: ClassVar[Any] = np.ndarray

    batch: Batch
    ids: np.ndarray
    candidates: StoredSplits  # `_CANDIDATES` for each leaf of these trees
    clip: float
    noise: Noise

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return terms.has_trees

    def check(self) -> None:
        checked_ids(self.batch, self.ids, as_sent=True)
        require(self.batch.updates and 0 < self.clip < 1e6, "the residuals are not valid")
        self.noise.check()
        self._candidates()

    def _candidates(self) -> np.ndarray:
        splits = self.candidates.checked(self.batch.schema, self.batch.plan.settings.oblique, 1).splits
        require(len(splits) == self._n_leaves() * _CANDIDATES, "the candidates do not fit the leaves")
        return splits.reshape(-1, _CANDIDATES, splits.shape[1])

    def _n_leaves(self) -> int:
        return int(self.batch.trees.first_leaves(self.ids)[-1])

    def utilities(self, site: Site) -> np.ndarray:
        """For each leaf and candidate, the norms of the two sides' summed residuals, added.

        A row moves it by at most its own norm either way, so picking by exp(utility / sigma) costs as much as
        Gaussian noise of that sigma would (Cesar and Rogers, "Bounding, concentrating, and truncating", 2021).
        """
        scored, candidates = ScoredRows.at(site, self.batch), self._candidates()
        residuals, _, norms = scored.weighted_residuals(self.noise)
        norms = norms.clip(1e-30)
        factors = site.row_factors * scored.target.known * np.minimum(self.clip / norms, 1)
        costs = factors * norms * len(self.ids) ** 0.5 / self.noise.sigma * 1.00001
        factors = (factors * site.allowance.charge(costs, self.noise.spend_to)).astype(np.float32)
        first, cells = self.batch.trees.first_leaves(self.ids), leaf_cells(self.batch.trees, self.ids, scored.rows)
        sums = sum_by_side(cells, first, candidates, scored.rows, residuals * factors[:, None])
        return np.sqrt((sums**2).sum(axis=3)).sum(axis=2)

    def answer(self, site: Site) -> np.ndarray:
        utilities = self.utilities(site)
        return (utilities + site.random.gumbel(0, self.noise.sigma, utilities.shape)).argmax(axis=1).astype("u1")

    def read_reply(self, stored: np.ndarray) -> np.ndarray:
        return integers(stored, "the choices", _CANDIDATES, self._n_leaves())


def relay_choices(fit: Fit, ids: np.ndarray, n_leaves: int, random: np.random.Generator) -> Steps[None]:
    """Grow the top of these new trees, which are to have about `n_leaves` leaves in the end."""
    batch, sites = fit.batch, fit.batch.plan.sites
    max_depth = min(tuning.RELAY_DEPTH, batch.plan.settings.max_depth or tuning.RELAY_DEPTH)
    n_rounds = int(np.clip(np.log2(n_leaves) - 1, 1, max_depth))
    orders = site_orders(batch.plan, ids)
    for depth in range(n_rounds):
        nodes = np.arange(2**depth - 1, 2 ** (depth + 1) - 1)
        candidates = _drawn_splits(fit, (len(ids), len(nodes), _CANDIDATES), random)
        candidates[..., NODE] = nodes[:, None]
        per_tree = fit.spending.noise("relay", SHARES["relay"] / n_rounds, fit.clip)
        assert per_tree is not None
        ranks, requests = orders[:, depth % len(sites)], {}
        for rank in set(ranks.tolist()):
            at_site = candidates[ranks == rank].reshape(-1, candidates.shape[-1])
            stored = StoredSplits.of(Extension(np.array([len(at_site)]), at_site))
            noise = Noise(per_tree.sigma * np.count_nonzero(ranks == rank) ** 0.5, per_tree.spend_to)
            requests[sites[rank]] = ChooseSplits(batch, ids[ranks == rank], stored, fit.clip, noise)
        choices = np.zeros((len(ids), len(nodes)), np.int64)
        for site, reply in (yield from fit.federation.ask(requests)).items():
            choices[ranks == sites.index(site)] = reply.reshape(-1, len(nodes))
        chosen = np.take_along_axis(candidates, choices[:, :, None, None], axis=2)
        batch.trees.extend(ids, Extension(np.full(len(ids), len(nodes)), chosen.reshape(-1, chosen.shape[-1])))


def _drawn_splits(fit: Fit, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """Each on a feature drawn by its weight, at a random quantile away from the ends."""
    schema, rows, width = fit.batch.schema, fit.survey.bin_rows + 1e-9, fit.batch.trees.layout.width
    first, weights = schema.first_bins, fit.feature_weights
    assert weights is not None
    weights = weights * (np.maximum.reduceat(rows, first[:-1]) < fit.survey.n_rows - 1) + 1e-12  # those that vary
    features = random.choice(len(weights), shape, p=weights / weights.sum())
    cumulative = np.append(0, rows.cumsum())
    low, high = cumulative[first[features]], cumulative[first[features + 1]]
    margin = tuning.RELAY_MIN_SIDE_SHARE
    cut = cumulative.searchsorted(low + (high - low) * random.uniform(margin, 1 - margin, shape))
    # The cut follows the bin that holds the quantile, unless that leaves too few rows on the right.
    on_right = high - cumulative[cut]
    cut -= (on_right < cumulative[cut - 1] - low) & (on_right < margin * (high - low))
    cuts = (cut - 1 - first[features]).clip(0, np.diff(first)[features] - 2)
    splits, is_text = np.zeros((*shape, width), np.int32), schema.is_text[features]
    splits[..., RULE] = pack_rules(features, np.where(is_text, SUBSET, MISSING_LEFT), cuts * ~is_text)
    n_left = (cuts[..., None] + 1 - 32 * np.arange(width - PAYLOAD)).clip(0, 32)
    splits[..., PAYLOAD:] = ((-1 << n_left) * is_text[..., None]).astype(np.int32)
    return splits
