"""The largest input that relayforest takes. Anything past these is refused before memory is spent on it."""

MAX_ROWS = 100_000_000  # at one site
MAX_COLUMNS = 50_000
MAX_CLASSES = 1_000
MAX_CAUSES = 20  # of an event
MAX_LEVELS = 1_000_000  # distinct texts in a column; the commonest 254 are told apart
MAX_SITES = 1_000
MAX_TREES = 100_000
MAX_MESSAGE_BYTES = 1 << 30
MAX_LINE_BYTES = 1 << 24  # in a text file
MAX_EMPTY_ROWS = 10_000_000  # in a text file
MAX_UNPACKED_BYTES = 1 << 28  # of a compressed or piped file that is not text, and of a workbook's repeated texts
MAX_SPARSE_CELLS = 1 << 31  # counting the zeros
MAX_SHEET_CELLS = 100_000_000  # in a workbook
MAX_EXPORTED_ENTRIES = 40_000_000  # nodes and votes in an ONNX file, which must stay under 2 GB
MAX_EXPLAINED_COLUMNS = 5_000  # that the trees split on
MAX_PREDICTED_TIMES = 1_000  # at which `predict` or an ONNX file gives survival
MAX_NOISY_DEPTH, MAX_NOISY_SPLITS = 64, 8_000  # of a tree that a real site is sent in a job with noise
MAX_NOISY_QUESTIONS = 100  # that it answers for one training
MIN_EPSILON, MAX_EPSILON = 0.001, 1000.0
MAX_HORIZONS = 20  # the times at which a model of survival is scored
MAX_COHORT_COLUMNS, MAX_COHORT_GROUPS = 2_000, 50  # that Table 1 has: lines, and classes, levels of `by` or sites
MAX_UNIT_LENGTH = 40
MAX_FORMULA_LENGTH, MAX_FORMULA_TERMS = 10_000, 300  # its characters, and the coefficients of its regression
MAX_INTERACTION, MAX_KNOTS = 4, 7  # the columns in one term of a formula, and the knots of a spline
