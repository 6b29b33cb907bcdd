"""What a job asks of its sites, and what a site's owner allows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, Self

from relayforest.data.names import match_names
from relayforest.errors import Refusal
from relayforest.limits import MIN_EPSILON
from relayforest.outcomes import DEFAULT_KIND, kind_named
from relayforest.privacy.accounting import Budget, Cost
from relayforest.settings import DEFAULT_DELTA, DEFAULT_EPSILON, DEFAULT_FLOOR, Settings
from relayforest.study.folds import MOST_SITE_GROUPS, VALIDATION_TRAININGS, Fold, HeldOut, SiteGroup, ValidationScheme
from relayforest.study.study import Study

# Why an answer may leave a site.
#   "free": it reveals nothing of the rows.   "noisy": it is paid for from each person's allowance.
#   "names": it holds what `site --check` shows, and no count.   "exact": it needs the site's consent to exact jobs.
#   "scores": it holds exact totals that the site offers by choice, outside any guarantee.
Basis = Literal["free", "noisy", "names", "exact", "scores"]

Subject = Literal["model", "cohort"]  # what a job is about

LEAST_SITES = 3  # in a masked total: with two, each could subtract its own part and learn the other's
JOB_LIMIT = Budget(DEFAULT_EPSILON, DEFAULT_DELTA)  # for one training, unless the site names its own
TOTAL_LIMIT = Budget(25.0, DEFAULT_DELTA)  # over all jobs on a site's rows

_DELTA_SHARE_FOR_NAMES = 0.1  # for the chance that a job names a level which only one person has
_MAX_DELTA_FOR_NAMES = 2e-8  # so that a ledger's delta lasts for about fifty jobs
_SHARE_FOR_SIZE = 0.005  # of the budget, for the noisy number of people that a site states with its mask key

_largest_cost = lru_cache(Budget.largest_cost)


@dataclass(frozen=True)
class JobTerms:
    """What both ends know of a job before its first request. The default is an exact job."""

    sites: tuple[str, ...] = ()
    budget: Budget | None = None  # the cost of one full training; None in an exact job
    has_epsilon: bool = False  # epsilon was given, so the sites do not describe their tables
    design: ValidationScheme | None = None
    floor: int = DEFAULT_FLOOR  # for scores
    masked: bool = False
    simulated: bool = False  # the sites are in the coordinator's own process
    seeded_trial: bool = False  # the noise follows a seed, so there is no guarantee
    few_trips: bool = False  # the job has no round to spare for keys, as with `exchanges`
    base_share: float = 1.0  # of the budget, which the job spends without validation
    delivery: str = "HandOver"  # the request that ends the job
    outcome: str = DEFAULT_KIND
    subject: Subject = "model"
    formula: str | None = None  # of the regression, if it is the user's own
    drops_incomplete: bool = False  # rows that lack one of its terms are left out
    has_trees: bool = True  # False: the model is the regression alone

    @classmethod
    def of(
        cls,
        settings: Settings,
        sites: Iterable[str],
        design: ValidationScheme | None,
        *,
        masked: bool = False,
        simulated: bool = False,
    ) -> Self:
        """In a simulation, `settings` have a seed only if the caller gave one."""
        sites, has_epsilon = tuple(sorted(sites)), settings.epsilon is not None
        is_exact = settings.is_exact(alone := simulated and len(sites) == 1)
        floor = settings.min_samples_leaf
        return cls(
            sites,
            None if is_exact else Budget(*map(float, settings.budget())),
            has_epsilon and not is_exact,
            design,
            floor if isinstance(floor, int) else 1 if alone and is_exact else DEFAULT_FLOOR,
            masked and len(sites) > 1,
            simulated,
            simulated and not is_exact and not has_epsilon and settings.random_state is not None,
            settings.exchanges is not None,
            formula=settings.formula,
            drops_incomplete=settings.incomplete == "drop",
            has_trees=settings.n_estimators != 0,
        )

    @property
    def may_count_votes(self) -> bool:
        """Only classes without a regression can have counted votes, so no other job asks what serves those."""
        return kind_named(self.outcome).predicts_classes and self.has_trees and self.formula is None

    @cached_property
    def folds(self) -> tuple[Fold | SiteGroup, ...]:
        """What each of the validation's trainings goes without. Sites are dealt to groups by their names' order."""
        if self.design is None:
            return ()
        if n_folds := self.design.n_folds:
            return tuple(Fold(index, n_folds) for index in range(n_folds))
        n_groups = min(len(self.sites), MOST_SITE_GROUPS) if self.budget else len(self.sites)
        return tuple(SiteGroup(self.sites[first::n_groups]) for first in range(n_groups))

    @property
    def fold_share(self) -> float:
        """A fold's allowance, against that of the model itself. A person trains every fold but their own."""
        return min(VALIDATION_TRAININGS / max(len(self.folds) - 1, 1), 1.0)

    @property
    def n_allowances(self) -> float:
        """Of one person, over the model and all folds."""
        return 1 + min(max(len(self.folds) - 1, 0), VALIDATION_TRAININGS)

    @property
    def share(self) -> float:
        """Of the budget, which the whole job costs. It is the sum of a person's allowances, so none can spend more."""
        return self.base_share * self.n_allowances

    @property
    def cost(self) -> Cost:
        """Of the whole job, which a site reserves before its first noisy answer."""
        return Cost(self.share * self._budget_rho, self.share * self._names_delta)

    @property
    def spent(self) -> Budget | None:
        """That cost as an epsilon at the job's delta. None in an exact job."""
        return self.budget and Budget(max(self.cost.epsilon(self.budget.delta), MIN_EPSILON), self.budget.delta)

    @property
    def rho(self) -> float:
        """A person's allowance, apart from the validation."""
        return (1 - _SHARE_FOR_SIZE) * self.base_share * self._budget_rho

    def rho_without(self, held_out: HeldOut) -> float:
        return self.rho if held_out is None else self.rho * self.fold_share

    @property
    def names_delta(self) -> float:
        """The delta that goes with `rho`."""
        return self.base_share * self._names_delta

    @property
    def size_cost(self) -> Cost:
        """Of the noisy number of people that a site states with its mask key."""
        return Cost(_SHARE_FOR_SIZE * self.base_share * self._budget_rho)

    @property
    def size_sigma(self) -> float:
        return (2 * self.size_cost.rho) ** -0.5 if self.budget else 0.0

    @property
    def _names_delta(self) -> float:
        delta = self.budget.delta if self.budget else 0.0
        return min(_DELTA_SHARE_FOR_NAMES * delta, _MAX_DELTA_FOR_NAMES) / self.n_allowances

    @property
    def _budget_rho(self) -> float:
        return _largest_cost(self.budget, self._names_delta * self.n_allowances).rho if self.budget else 0.0


@dataclass(frozen=True)
class Policy:
    """What a site's owner allows."""

    floor: int = DEFAULT_FLOOR
    scores_by_site: bool = False  # its totals of scores may be shown by themselves
    unmasked: bool = True  # its own counts may become known: without masks, or from a total over too few sites
    exact: bool = True  # it takes jobs without noise
    budget: Budget | None = None  # it takes only jobs with `epsilon`, each up to this
    total: Budget | None = None  # over all jobs, if its owner names that
    out_of_bag: bool = False  # it gives totals of scores on its training rows
    validation: ValidationScheme | Literal["any"] | None = None  # the one in which it takes part
    subgroups: tuple[str, ...] | None = ()  # the columns by which its scores may be grouped; None for any
    against: tuple[str, ...] | None = ()  # the existing score that may be scored beside the model; None for any
    by: str | None = None  # the column by which the cohort may be described
    exact_cohort: bool = False  # it takes jobs without noise that describe the cohort, even if it takes no others
    shares_checks: bool = False  # it tells the coordinator of columns that seem to be in a wrong unit

    @property
    def limit(self) -> Budget:
        """Over all jobs on the site's rows."""
        return self.total or self.budget or TOTAL_LIMIT

    def under(self, study: Study) -> Self:
        """With the consents that a site gives by holding a copy of this study."""
        settings = study.resolve(Settings())
        budget = None if settings.epsilon is None else Budget(*map(float, settings.budget()))
        total = self.total
        if study.total_epsilon:  # which cannot raise the limit past the owner's own, or the default
            own = self.total or self.budget
            total = Budget(min(study.total_epsilon, (own or TOTAL_LIMIT).epsilon), (own or budget or TOTAL_LIMIT).delta)
        return replace(
            self,
            floor=max(self.floor, study.floor or 1),
            unmasked=self.unmasked or study.shows_own_counts,
            exact=self.exact or study.settings.get("exact") is True,
            budget=self.budget or budget,
            total=total,
            validation=study.validate,
            subgroups=_and(self.subgroups, study.rules.subgroup),
            against=_and(self.against, study.rules.against),
            by=study.by,
            exact_cohort=self.exact_cohort or study.exact_cohort is True,
        )

    def require_basis(self, kind: str, basis: Basis, terms: JobTerms) -> None:
        """Refuse a request that the job or the owner does not allow. The decision never depends on the rows."""
        if (reason := self.objection(basis, terms)) is not None:
            raise Refusal(f"The site does not answer the request {kind}. {reason}")

    def objection(self, basis: Basis, terms: JobTerms) -> str | None:
        """Why no answer may leave on this basis, or None if one may."""
        if basis == "noisy" and terms.budget is None:
            return "It would add noise, and the job has reserved no privacy budget."
        if basis == "exact" and terms.budget is not None:
            return "Its answer would be exact, and the job is one with noise."
        if basis == "exact" and not self.exact:
            return _NO_EXACT
        if basis == "names" and terms.has_epsilon and not terms.simulated:
            return "With epsilon, the study file declares the columns and the classes."
        return None

    def require_terms(self, terms: JobTerms) -> None:
        """Refuse a job that would protect the rows less than the owner asks."""
        if self.budget and not terms.has_epsilon:
            raise Refusal("The site describes its table to no job. Give the job --epsilon, and a study file.")
        most = self.budget or JOB_LIMIT
        if terms.budget and not most.covers(terms.budget.largest_cost()):
            raise Refusal(
                f"The site takes jobs of up to {most}, and this one has {terms.budget}. "
                "Lower that, or ask the site to name its own limit with --epsilon."
            )
        if terms.design is not None:
            self.require_validation(terms.design)

    def require_exact(self) -> None:
        if not self.exact:
            raise Refusal(_NO_EXACT)

    def require_floor(self, floor: int) -> None:
        if floor < self.floor:
            raise Refusal(
                f"The site's floor is {self.floor} rows, and the job's is {floor}. "
                "Raise the coordinator's --floor, or ask the site to lower its own."
            )

    def require_cover(self, n_sites: int) -> None:
        if n_sites < LEAST_SITES and not self.unmasked:
            raise Refusal(
                f"The site gives counts only under masks, in a total over {LEAST_SITES} or more sites, and this job "
                "would show its own. It can consent with --allow-unmasked."
            )

    def require_subgroup(self, column: str) -> None:
        if self.subgroups is not None and match_names([column], self.subgroups)[0] < 0:
            raise Refusal(
                f"The job asks for exact scores by {column!r}, and the site has not agreed to that. It can, with "
                "--subgroup for a feature, or with `subgroup` in the study file."
            )

    def require_against(self, column: str) -> None:
        if self.against is not None and match_names([column], self.against)[0] < 0:
            raise Refusal(
                f"The job asks for exact totals of the existing score {column[:100]!r}, and the site's study file does "
                "not name it. Its key is `against`."
            )

    def require_validation(self, design: ValidationScheme) -> None:
        if self.validation not in (design, "any"):
            raise Refusal(
                f"The job validates by {design}, whose scores are exact totals of training rows, and the site has "
                f"not agreed to that. It can, with --allow-validation {design} or in its study file."
            )


def _and(columns: tuple[str, ...] | None, column: str | None) -> tuple[str, ...] | None:
    return columns if columns is None or column is None or column in columns else (*columns, column)


_NO_EXACT = (
    "The job is exact: it adds no noise, so single rows can be read from its totals and its model. "
    "Train with the default settings, or ask the site to consent with --allow-exact."
)
OWN_PROCESS = Policy(floor=0, scores_by_site=True, out_of_bag=True, validation="any", subgroups=None, against=None)
