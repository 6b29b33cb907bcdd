"""The numbers of the fit that were chosen and not derived, each with its reason.

`protocol/spending.py` has the budget's shares.
"""

# Finding where the values lie

CLEAR = 3.3  # deviations of the noise, past which a count is believed: chance gives it to one cell in 2,000
LIKELY = 2.0  # deviations that will do where there is other evidence, or where a mistake costs little
USUAL_POWERS = range(-6, 22)  # of two. Measurements mostly lie there, so the first grid has a cell for each
FAR = 4  # times as wide, or as large: past that, values differ in their order of magnitude
COUNTS = 3  # of every numeric column. The first finds its magnitude, the second its shape, and the third mends that
MOST_ZOOMS = 10  # further counts of crowded columns. A few hundred rows need them for a spread of 1 round a billion
ROWS_A_CELL = 2  # in deviations of the noise. Finer cells would show the noise and not the values
MOST_CELLS = 64  # into which a count cuts a column. More would only lengthen the messages
FINE_BINS = 40  # of a noisy column at least, of its curve, and of a baseline hazard at most. Finer steps hardly show
OUTCOME_WEIGHT = 0.6  # what the outcome gets of the survey's budget, against all features. Its range must be right
FRACTION_WEIGHT = 0.5  # of the count of values that are not whole, which need only tell none from many
SURVEY_NEED = 34  # the rows for each deviation of a count's noise, under which the survey gets more of the budget
LEAST_LEVEL_ROWS = 10  # the noisy total that a level needs to be named in the model

# The outcomes

CLIP_OF_CLASSES = 0.65  # about the residual of a row on the border between two classes
CLIP_OF_SURVIVAL = 1.1  # just over the residual of an unexpected event
CLIPPED_MEAN = 0.1  # the share of a number's mean residual size that its clip may cut off. For normal errors, 1.4 sd
CLASS_POWER = 0.75  # of a class's share, for its part of the curvature. Under 1, so that rare classes step gently
VARIANCE_CAP = 10  # times the mean: few rows have more variance than that, even where events are rare
EVENTS_AN_INTERVAL = 8  # of the baseline hazard, beside those that its noise calls for
LEAST_INTERVALS = 3  # early, middle and late
PSEUDO_EVENTS = 0.1  # in each interval, so that no hazard is quite 0
OVERFITTING = 0.3  # the logarithm by which an exact model's errors on new rows exceed those on its own, give or take
TRUSTED_ROWS = 100  # set aside, at which they count as much as what the training rows suggest

# The regression

LEAST_TERM_ROWS = 5  # with a level or a missing value, for it to get a term. The prior would shrink fewer away
WINSORISED = 0.005  # the least share of a column's rows, at either end, that is drawn in to standardise it
MOST_TERMS = 256  # X'X and its noise grow with their square, so more are screened first
FALSE_DISCOVERIES = 0.35  # in that screening. A useless term costs less than a useful one that is missed
LEAST_TERMS = 10  # that the screening keeps, whether or not they stand out
SCORE_SPREAD = 0.8  # the belief about the scores' deviation, in log odds: an AUC of about 0.7, give or take much
LEAST_WITHIN = 0.1  # the share of a discriminant's variance that is taken to lie within the classes
LARGEST_STEP = 1.5  # in log odds. Past that the curvature has changed too much for a Newton step to hold
DRIFT = 0.3  # the share by which the outcome of a step is expected to differ from what was foreseen
NEWTON_STEPS = 3  # after the start, under noise. More would only split the same budget further
WHITENINGS = 3  # sums of X'X before a start with many classes. Each shows directions that the last left in the noise
PRODUCTS_PART = 0.32  # of the regression's share, that X'X gets. The gradients get the rest
REGRESSION_NEED = 15  # times its noise against its rows' information: the share that the regression asks for
REGRESSION_NEED_OF_MANY = 1.3  # with many classes the trees find much even in small tables, and keep the budget
AMPLE_SHARE = 0.36  # a regression that asks for less bears more noise, so that rare levels keep their weight
NOISY_BIAS = 0.08  # the share by which weights and few steps leave a coefficient off, however many the rows are
MOST_EXACT_STEPS = 16  # each is a round. Only classes that can be told apart without fail need them all
CONVERGED = 0.02  # the log-likelihood that a step must promise. Less is a fifth of a standard error
BOLDEST_START = 2.5  # the deviation of many classes' scores before the trees, which cannot overturn a bolder start

# The curves, and the features that the trees draw

CURVE_ROUNDS = 3  # features that go together share out an error slowly
CURVE_THRESHOLD = 7  # the chi-square that a halving must pass. About one feature in five gets a slight curve by chance
FEW_FEATURES = 60  # among more, most are taken to be useless until they show otherwise
MOST_EQUALS = 8  # the best features are drawn equally often, which keeps the trees diverse

# The trees

RELAY_CANDIDATES = 4  # for a site to pick from, under noise. It could not tell more apart
RELAY_LEVELS = 2  # that sites choose under noise. Below them a site has too few rows to choose well
RELAY_MARGIN = 0.15  # the least share of the rows on each side of a candidate
ROWS_A_LEVEL = 20  # in a node, under which an order of its levels by their residuals would be mostly chance
BLIND_CANDIDATES = 3  # features at a blind split. Few keep the trees diverse
MADE_UP_A_CLASS = 20  # rows that a tree draws at least. With fewer, its splits could not tell many classes apart
MADE_UP_A_LEAF = 3  # rows that a tree draws for each leaf. More would take longer, and make the trees more alike
LEAST_MADE_UP = 1000  # rows, or three times what a tree draws, so that the trees differ
LEAF_ROWS = 7  # that a blind leaf is to hold without noise
LEAF_NOISE = 44  # the further rows, for each unit of noise against their curvature
TINY_SITE = 100  # rows, under which an exact job's sites cannot cut finely, and blind splits follow theirs
COARSE_FLOOR = 8  # in the first of an exact job's stages: small leaves learn noise before they learn broad shapes

# The votes

SET_ASIDE = 0.05  # of the people, who only check the fit; twice that where they are to score it, or events are rare
MOST_SET_ASIDE = 10_000  # rows, past which more would tell nothing
TREES_A_ROUND = 20  # the noise in a leaf grows with the root of their number, and so does what they average out
NOISY_ROUNDS = 14  # more would take longer and split the same budget further
NOISY_ROUNDS_OF_MANY = 18  # many classes are still far from their optimum after 14
EXACT_ROUNDS = 22  # as far as the rows set aside mostly allow
MOMENTUM = 0.8  # rounds are few, so each step is repeated in the next ones
EXACT_RATE = 0.4  # of a Newton step. Exact trees fit their rows fast, and must do so over several rounds
MANY = 2  # with many classes: times the leaves, the votes' rate and the share that their noise is sized for
NOISE_A_STEP = 0.06  # in log odds: the most by which one round's noise may move a score
LEAF_RIDGE = 0.6  # curvature that is added to each leaf: that of two or three rows at even odds
ROW_WEIGHT = 0.35  # with which a leaf's rows are counted, against a clipped residual. They only size the steps
CHECKED_STEP = 0.5  # in log odds: a larger change in a score is clipped when the rows set aside check it
FEW_EVENTS = 8  # set aside, under which each round must overcome odds of e to 1
TEMPERATURE = 1.5  # of the rounds' average. A loss on so few rows is less sure than a likelihood says
UNVOUCHED = 0.75  # the chance that no round helped, from which the trees get no votes at all
SHOWN = 3  # the log odds, 20 to 1, from which a stage counts as shown to help, or a round to harm
TOTALS_NEED = 8  # the variance of a total by chance over that of its noise, as far as the budget allows
MUCH_LOST = 0.2  # of what a regression could explain. Where noise hides more, the user is told
