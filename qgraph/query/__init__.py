"""Queries: formulas, parsers, and queries as PyG graphs."""
