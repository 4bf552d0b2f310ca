"""SPARQL's ``SELECT ?x``: a query keeps its meaning, or its construct is refused by name."""

from qgraph.query.formula import Query
from qgraph.query.sparql.syntax import read
from qgraph.query.sparql.translation import Translator


def parse_sparql(text: str) -> Query:
    """Parse SPARQL. No address in it is ever fetched.

    >>> parse_sparql("SELECT ?x { :Germany ^:borders ?x }").body
    Atom(relation='borders', head=Var(name='x'), tail='Germany', known=False)
    """
    prologue, select, variables = read(text)
    query = Translator(prologue, variables).query(select)
    query.check_size()
    return query
