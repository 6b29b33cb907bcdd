"""The description of a cohort: its flow, Table 1 and survival curves, from two rounds of counts. No requests, no I/O.

`magnitudes` is the first round, which finds where each number lies. `bins` turns that into the `layout` of the second.
`tallies` makes the second round's totals agree, and `entries` reads the statistics from them, less those that `hiding`
holds back. `checks` compares a site with the `results`.
"""
