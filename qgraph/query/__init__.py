"""Queries: formulas, parsers, query graphs and the planner."""
