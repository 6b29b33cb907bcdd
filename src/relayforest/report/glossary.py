"""The terms that an annex may use, explained for a reader who is no statistician."""

import re

from markupsafe import Markup

# By the pattern that finds a term: its name, and its meaning.
_TERMS = {
    "bin|band|range": ("Bin, band or range", "A stretch of a column's values, such as the ages from 60 to 64."),
    "cause": ("Cause", "One of several kinds of event, such as death from the disease and death from anything else."),
    "class": ("Class", "One of the outcomes that the model tells apart, such as “died” and “survived”."),
    "cell": ("Cell", "One number in a table, such as the count of women who died."),
    "cohort": ("Cohort", "All the patients in the study."),
    "column|feature": ("Column", "One item that is recorded for each patient, such as age. Also called a feature."),
    "coordinator": ("Coordinator", "The party that asks the sites for totals and puts the model together."),
    "differential privacy|epsilon|delta": (
        "Differential privacy, epsilon and delta",
        "A mathematical promise that what a site sends would look much the same with any one patient left out. Epsilon "
        "says how much it may differ, and delta is the tiny chance that this limit fails. Smaller values protect more. "
        "An epsilon of 1 is a strict limit, and one of 8 a loose one.",
    ),
    "deviation": ("Deviation", "A measure of how widely the values of a column are spread round their average."),
    "exact": ("Exact", "Without noise."),
    "fingerprint": ("Fingerprint", "A code that is worked out from a file, and changes if anything in the file does."),
    "minimum cell size|floor": (
        "Minimum cell size",
        "The fewest rows that a group must have for a site to report it, in those messages that say so. Also called "
        "the floor.",
    ),
    "fold": ("Fold", "A share of the rows that is kept out of one training, in order to test it."),
    "job|training": ("Job and training", "Training is fitting a model to the rows. A job is one run of the study."),
    "key": ("Key", "A number from which masks are made. Its public half, which a site sends, tells nothing of a row."),
    "level|categor": (
        "Level or category",
        "One of the values that a column of text has, such as “female” or “smoker”.",
    ),
    "linear|regression": ("Regression", "A formula that adds up the columns, each with a weight. Also called linear."),
    "loss": ("Loss", "A measure of how far the predictions are from the real outcomes."),
    "margin": ("Margin", "How far the votes for a patient's real outcome lead those for any other."),
    "mask": (
        "Mask",
        "A secret random number that a site adds to each total that it sends. The masks of all sites cancel when "
        "their totals are added, so the coordinator can read the grand total and no site's part of it.",
    ),
    "model|forest": (
        "Model",
        "The rules that turn a patient's values into a prediction. This kind is called a forest.",
    ),
    "nois[ey]": ("Noise", "Random changes to a total or a choice, which hide what any one patient added to it."),
    "out-of-bag": ("Out-of-bag", "Of a row: predicted only by those trees that were made without it."),
    "outcome": ("Outcome", "What the model predicts."),
    "budget|ledger": (
        "Privacy budget and ledger",
        "The budget is the epsilon and delta that a training may use. The ledger is a site's record of what it spent.",
    ),
    "error|residual": (
        "Error or residual",
        "The difference between a patient's real outcome and the model's prediction so far.",
    ),
    "row": ("Row", "One patient's record, or one visit, in a site's table."),
    "score": ("Score", "The model's prediction for a row. Totals of scores show how accurate the model is."),
    "set aside": (
        "Set aside",
        "Kept out of the training, so that the model can be checked on rows that are new to it.",
    ),
    "settled": ("Settled", "Of a prediction: unlikely to change if more trees were added."),
    "shuffled": ("Shuffled", "Swapped among patients at random, to see how much the model relies on a column."),
    "site": ("Site", "A hospital that takes part, or the computer there that holds its table."),
    "study file": ("Study file", "A short text file, held by every site, that states what was agreed."),
    "subgroup": ("Subgroup", "The patients who share a level, such as all women."),
    "tree|split|lea[fv]|node|root|vote": (
        "Tree, split, node, leaf and vote",
        "A tree is a chain of yes-or-no questions, such as “is the age above 60?”. Each question is a split, and each "
        "point in the chain a node, of which the first is the root. The answers lead a patient to an end, called a "
        "leaf, whose vote moves the prediction up or down.",
    ),
    "validat": ("Validation", "Testing the method by training again without some rows, and then predicting those."),
}


def terms_in(page: str) -> list[tuple[str, str]]:
    """Each term that this HTML uses, or that the meaning of such a term does, with its meaning."""
    text = Markup(re.sub("<bdi>.*?</bdi>", "", page)).striptags()  # a column named "class" is not that term
    used: list[tuple[str, str]] = []
    while used != (used := [term for pattern, term in _TERMS.items() if re.search(rf"(?i)\b({pattern})", text)]):
        text += " ".join(meaning for _, meaning in used)
    return sorted(used)
