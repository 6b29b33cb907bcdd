"""The fit's hyperparameters, each with why it has its value. `protocol/spending.py` has the budget's shares.

Sigma is the standard deviation of the privacy noise. Multiclass means more than two classes.
"""

# The histograms that find where each column's values lie

Z_STRONG = 3.3  # A noisy count this many sigmas above 0 is believed. Noise alone gets there in one cell of 2,000.
Z_WEAK = 2.0  # This many sigmas suffice where there is other evidence, or where a mistake costs little.
USUAL_EXPONENTS = range(-6, 22)  # Most measurements lie among these powers of two, so the first grid has a cell each.
LARGE_RATIO = 4  # Two values or widths further apart than this are treated as of different orders of magnitude.
HISTOGRAM_ROUNDS = 3  # The first finds a column's magnitude, the second its shape, and the third corrects the shape.
MAX_ZOOM_ROUNDS = 10  # For crowded columns. A few hundred rows need this many to resolve a spread of 1 near a billion.
MIN_CELL_SIGMAS = 2  # A cell should hold this many sigmas of rows. Finer cells would show only the noise.
HISTOGRAM_CELLS = 64  # A round cuts a column into about this many cells at most. More would only lengthen the messages.
FINE_BINS = 40  # The resolution of a noisy column, of its curve and of a baseline hazard. Finer steps hardly show.
OUTCOME_WEIGHT = 0.6  # The outcome's part of the survey's budget, relative to all features'. Its range must be right.
FRACTION_WEIGHT = 0.5  # The count of non-integer values gets less weight, since it need only tell none from many.
SURVEY_ROWS_PER_SIGMA = 34  # With fewer rows, noise hides where the values lie, so the survey gets more of the budget.
MIN_LEVEL_ROWS = 10  # The model names an undeclared level only if its noisy count reaches this.

# The outcomes

CLIP_OF_CLASSES = 0.65  # This is about the residual norm of a row on the border between two classes.
CLIP_OF_SURVIVAL = 1.1  # This is just over the martingale residual of an unexpected event.
CLIPPED_SHARE = 0.1  # A number's clip may cut off this share of the mean absolute residual: 1.4 sd for normal errors.
CLASS_SHARE_EXPONENT = 0.75  # A class's curvature is its share to this power. Under 1, rare classes take smaller steps.
VARIANCE_CAP = 10  # A row's variance is clipped at this many times the mean. Few exceed it, even with rare events.
EVENTS_PER_INTERVAL = 8  # An interval of the baseline hazard needs this many events, and more under noise.
MIN_INTERVALS = 3  # The baseline hazard must at least tell early, middle and late apart.
PSEUDO_EVENTS = 0.1  # This pseudo-count in each interval keeps every hazard above 0.
PRIOR_LOG_OPTIMISM = 0.3  # The prior mean and sd of log(error on new rows / training error) for an exact model.
COVERAGE_PSEUDO_COUNT = 100  # For prediction intervals, the training residuals count as this many rows set aside.

# The regression

MIN_INDICATOR_ROWS = 5  # A rarer level or missing value gets no term, since the prior would shrink it away.
MIN_WINSORISED_SHARE = 0.005  # Each tail is winsorised by at least this, so that outliers do not set a column's scale.
MAX_TERMS = 256  # More terms are screened first, since X'X and its noise grow with the square of their number.
SCREENING_FDR = 0.35  # The false discovery rate is high, since a useless term costs less than a missed useful one.
MIN_SCREENED_TERMS = 10  # The screening keeps this many terms even if none is significant.
PRIOR_SCORE_SD = 0.8  # The centre of a wide prior on the sd of the scores, in log odds. It means an AUC of about 0.7.
MIN_WITHIN_CLASS_SHARE = 0.1  # The linear discriminant divides by the within-class share of variance, so it is bounded.
MAX_NEWTON_STEP = 1.5  # Over a longer step in log odds, the curvature changes too much for Newton's method.
FORECAST_ERROR = 0.3  # The relative error assumed for a forecast, such as the next gradient, against a noisy new sum.
NEWTON_STEPS = 3  # Under noise, more steps after the start would only split the same budget further.
WHITENING_ROUNDS = 3  # Multiclass first sums X'X this often. Each sum shows directions that the last left in the noise.
GRAM_SHARE = 0.32  # X'X gets this part of the regression's budget, and the gradients get the rest.
REGRESSION_BUDGET_FACTOR = 15  # The regression asks for this times terms * sigma / information as its budget share.
MULTICLASS_BUDGET_FACTOR = 1.3  # It asks for less in multiclass, where the trees find much even in small tables.
AMPLE_REGRESSION_SHARE = 0.36  # One that needs less accepts more noise, so that rows with rare levels keep full weight.
MAX_EXACT_STEPS = 16  # Each step costs a round, and only perfectly separable classes need them all.
TOLERANCE = 0.02  # A step that would gain less log-likelihood moves the fit by under a fifth of a standard error.
MAX_MULTICLASS_SCORE_SD = 2.5  # The regression's scores are shrunk to this, or the trees could not overturn them.

# A formula's regression

RARE_LEVEL_SHARE = 0.08  # A rarer level is whitened as if it had this share, so its rows lie at about the usual radius.
RARE_LEVEL_STEP = 1.5  # A rare level's step may be this many times a typical row's, since its effect may be large.
LONG_TAIL = 2.5  # The 95% quantile is this many times as far from the median as the 5% one, or the other way round.
SQUARED_RADIUS = 1.6  # Rows lose weight beyond this many times the mean squared distance. About one in ten does.
FORMULA_CLIP = 1.8  # A number's residuals are cut this many times further out than for trees: 2.5 sd for normal errors.
STOPPING_HAZARD = 2  # Follow-up ends where a row's cumulative hazard reaches this, which seldom loses an event.
NEGLIGIBLE_NOISE = 0.1  # Noise with this share of the sampling variance widens an interval by only 5%.
UNEVEN_ROWS = 0.75  # Under this design effect, weights or repeated people are taken to be its cause, and not noise.
SPAN_DIVISOR = 5  # 1,500 people who all have an event then get eight spans of time, and with a tenth of them one.

# The curves, and the features that the trees draw

CURVE_ROUNDS = 3  # Correlated features take several rounds to share a residual out between them.
CURVE_CHI_SQUARE = 7  # A step in a curve must exceed this. About one feature in five gets a slight curve by chance.
MAX_DENSE_FEATURES = 60  # With more features, most are assumed to be useless until they show otherwise.
MAX_TOP_FEATURES = 8  # Up to this many of the best features are drawn equally often, which keeps the trees diverse.

# The trees

RELAY_CANDIDATES = 4  # Under noise a site picks among this many splits. It could not tell more apart.
RELAY_DEPTH = 2  # Under noise the sites choose splits to this depth. Deeper nodes have too few rows to choose well.
RELAY_MIN_SIDE_SHARE = 0.15  # A candidate split is drawn to leave at least this share of the rows on each side.
MIN_ROWS_PER_LEVEL = 20  # In a smaller node, sorting the levels by their residuals would be mostly chance.
BLIND_MAX_FEATURES = 3  # Few candidate features at a blind split keep the trees diverse.
SYNTHETIC_ROWS_PER_CLASS = 20  # With fewer in its bag, a tree's blind splits could not tell many classes apart.
SYNTHETIC_ROWS_PER_LEAF = 3  # A larger bag would take longer, and make the trees more alike.
MIN_SYNTHETIC_ROWS = 1000  # The bags are drawn from at least this many rows, so that the trees differ.
BLIND_LEAF_ROWS = 7  # Without noise, blind splits aim at this many real rows in a leaf.
BLIND_LEAF_ROWS_PER_SIGMA = 44  # Each unit of sigma / curvature adds this many, so that a leaf stands out from noise.
TINY_SITE_ROWS = 100  # Smaller sites cannot cut finely, so an exact job adds blind splits to theirs.
FIRST_STAGE_FLOOR = 8  # An exact job starts with larger leaves, since small ones learn noise before broad shapes.

# The leaves' values, and early stopping

SET_ASIDE_SHARE = 0.05  # These people only serve early stopping. It is doubled with `oob_score` or rare events.
MAX_SET_ASIDE_ROWS = 10_000  # More rows would not improve early stopping.
TREES_PER_ROUND = 20  # Sigma in a leaf grows with the root of this number, and averaging the trees gains as much.
NOISY_ROUNDS = 14  # More would take longer and split the same budget further.
NOISY_MULTICLASS_ROUNDS = 18  # Multiclass is still far from its optimum after 14.
EXACT_ROUNDS = 22  # Early stopping seldom allows more than this.
SINGLE_ROUND_RATE = 3  # With few trips, momentum cannot build up, so a step is this long over the root of the rounds.
MOMENTUM = 0.8  # It is high because the rounds are few.
EXACT_LEARNING_RATE = 0.4  # Exact trees overfit fast, so the fit is spread over several rounds.
MULTICLASS_FACTOR = 2  # Multiclass has more leaves, longer steps and less noise. `Fit.multiclass_factor` says why.
MAX_NOISE_PER_STEP = 0.06  # The ridge is set so that one round's noise moves a score by at most this, in log odds.
LEAF_RIDGE = 0.6  # This is the curvature of two or three rows at even odds.
LEAF_COUNT_WEIGHT = 0.35  # Relative to the clip. The leaves' row counts only size the steps, so they can be noisier.
CHECKED_STEP_CLIP = 0.5  # Early stopping clips a row's change in loss to that of a step this long, in log odds.
STOPPING_PENALTY_EVENTS = 8  # With this few events set aside, each further round must gain a log-likelihood of 1.
AVERAGING_TEMPERATURE = 1.5  # Of the softmax over rounds. A loss on so few rows is less certain than a likelihood says.
DROP_TREES_PROBABILITY = 0.75  # If it is this likely that no round helped, the trees add nothing.
STRONG_LOG_ODDS = 3  # Odds of 20 to 1 count as showing that a stage helps, or that a round harms.
TOTALS_VARIANCE_RATIO = 8  # The last fit aims at noise with this many times less variance than the sampling error.
LOST_SHARE_NOTICE = 0.2  # The user is told if noise hid this share of what the regression could have explained.
