"""The method's bounds as plain functions. Each raises `SettingsError` for arguments outside its conditions."""

# ruff: noqa: F401
from relayforest.theory.concentration import (
    Certificate,
    binomial_interval,
    chebyshev_bound,
    chernoff_bound,
    error_certificate,
    error_margin,
    hoeffding_bound,
    markov_bound,
    rows_for_margin,
)
from relayforest.theory.forests import (
    RelayCost,
    breiman_bound,
    consistent_leaf_size,
    forest_variance,
    informative_chance,
    max_features_needed,
    out_of_bag_share,
    position_band,
    position_share_bound,
    relay_cost,
    resampling_variance,
)
from relayforest.theory.lower_bounds import (
    ellipsoid_lower_bound,
    fano_bound,
    least_squares_error,
    regression_lower_bound,
    rows_for_squared_error,
    varshamov_gilbert_words,
)
from relayforest.theory.votes import (
    disagreement_bound,
    gap_lower_bound,
    lead_is_certain,
    settled,
    trees_needed,
    vote_deviation_bound,
)
