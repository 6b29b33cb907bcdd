"""A job's columns and classes: as the sites describe them, or with `epsilon` as the study declares them."""

from relayforest.data.conventions import NO_CONVENTIONS
from relayforest.data.units import DURATIONS
from relayforest.errors import DataError, SettingsError, listed
from relayforest.limits import MAX_ROWS
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.columns import Agreed, agree_on_columns
from relayforest.protocol.schema.paid_names import select_classes
from relayforest.protocol.spending import Spending
from relayforest.study.public import PublicSchema


def columns_and_classes(spending: Spending, given: PublicSchema, least_rows: int, floor: int) -> Steps[Agreed]:
    """`floor` is the number of people for whom a name is given, and `least_rows` that for a site to take part."""
    federation = spending.federation
    if federation.terms.has_epsilon:
        return (yield from _not_described(spending, given, floor))
    agreed = yield from agree_on_columns(federation, given, least_rows, floor)
    least_classes = 2 if federation.rho and len(given.classes or ()) != 1 else 1
    if given.kind.predicts_classes and len(agreed.classes) < least_classes:
        raise DataError(
            f"A class is named only if {floor} people{' at one site' * (not federation.simulated)} have it, and "
            "fewer than two classes are. Declare them as the label's `levels` in a study file, or make the job "
            "exact."
        )
    return agreed


def _not_described(spending: Spending, given: PublicSchema, floor: int) -> Steps[Agreed]:
    """The classes too are either declared or selected with noise."""
    federation, features, classes = spending.federation, given.features(), given.public_classes
    if not federation.simulated and (features is None or classes is None):
        raise SettingsError(
            "With epsilon, the sites do not describe their tables. Give a --study file with the outcome's levels, "
            "a list of the features, and the type of each."
        )
    conventions, unit = NO_CONVENTIONS, given.rules.unit or ""
    if federation.simulated:  # no count meets this floor, so only conventions from options are returned
        described = yield from agree_on_columns(federation, given, 1, MAX_ROWS)
        features, conventions = features or described.features, described.conventions
        unit = described.unit if described.unit in DURATIONS else unit  # one cell could decide on a sign
    assert features is not None
    if classes is None:
        classes = yield from select_classes(spending, given, floor)
    return Agreed(features, classes, False, conventions=conventions, unit=unit)


def require_declared(given: PublicSchema) -> Agreed:
    """For a job with `exchanges`, which spends no trip on names or on ranges."""
    features, classes, rules = given.features(), given.public_classes, given.rules.columns
    names = [one.name for one in features or () if not one.levels and one.kind != "date"]
    names += [given.label, *filter(None, [given.rules.start])] * (given.kind.roles[0].type == "number")
    lacking = [repr(name) for name in names if name not in rules or not rules[name].range]
    if features is None or classes is None or lacking:
        raise SettingsError(
            "With exchanges, the sites do not describe their tables. Give a study file with a list of the "
            "features, the `levels` of each text column and of the outcome, and the `range` of each number."
            + f" It lacks that for {listed(lacking)}."
            * bool(features and classes is not None)
        )
    return Agreed(features, classes, False, unit=given.rules.unit or "")
