"""Queries as joins over tables of bindings, for the forms that sets of entities cannot express.

:mod:`plan` orders a formula's parts, and two executors run that plan. :mod:`search` runs it in
NumPy, with or without predicted edges, and :mod:`sql` hands it to DuckDB where the recorded facts
give too many bindings for that. :mod:`recorded` uses them for the known answers, and :mod:`ranking`
for the best predicted ones.

A *term* is the id of an entity, a literal or a relation. A binding's *priority* is its score times
its weight (see :mod:`tables`): the most that an answer can still get from it. When a budget runs
out, the bindings with the lowest priority are dropped.
"""
