"""How good a model is: from its predictions to metrics, overall, by site and by subgroup."""
