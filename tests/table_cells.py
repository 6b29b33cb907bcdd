import numpy as np

from relayforest.io.file import DEFAULT_OPTIONS
from relayforest.tables.reader import read_tables


def cells(column):
    """A column as a plain list, with None where missing."""
    if column.kind == "text":
        return [column.names[code] if code >= 0 else None for code in column.codes]
    return [None if np.isnan(value) else value for value in column.values.tolist()]


def contents(table):
    return {name: (table[name].kind, cells(table[name])) for name in table.names}


def read_table(path, options=DEFAULT_OPTIONS, text=()):
    return read_tables([path], options, text)[0][0]
