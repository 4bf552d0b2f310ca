"""Query graphs in networkx."""

from typing import Any

import networkx as nx

from qgraph.kg.inverses import is_inverse
from qgraph.query.batch import Queries, unbatch
from qgraph.query.shape import EdgeKind, NodeKind, Op


def to_networkx(queries: Queries, vocabulary: Any = None) -> nx.MultiDiGraph:
    """The disjoint union of ``queries``, labelled from a vocabulary, a graph or a model.

    Nodes are numbered as in a batch and have ``query``, ``kind`` (``anchor``, ``variable`` or
    ``answer``), ``entity``, ``label`` and ``scope`` (the number of the operator that binds a
    variable). Edges are keyed by their position in their query and have ``kind`` (``atom``,
    ``known`` or ``different``), ``relation``, ``label``, ``operators`` (the (number, name) of each
    operator above the atom, outermost first), ``negated`` (beneath an odd number of ``not``) and
    ``union`` (beneath an ``or``).
    """
    names = getattr(vocabulary, "vocabulary", vocabulary)
    graph = nx.MultiDiGraph()
    for position, query in enumerate(unbatch(queries, names)):
        shape, first = query.shape, len(graph)
        for node, entity in enumerate(query.entities):
            if node in shape.variables:
                label = query.name(node)
            else:
                label = names.entities.label(entity) if names else str(entity)
            kind = NodeKind(shape.node_kind[node]).name.lower()
            graph.add_node(first + node, query=position, kind=kind, entity=entity, label=label)
            graph.nodes[first + node]["scope"] = shape.node_scope[node]
        for edge, relation in enumerate(query.relations):
            operators: list[tuple[int, str]] = []
            op = shape.edge_op[edge]
            while op >= 0:
                operators.insert(0, (op, Op(shape.op_kind[op]).name.lower()))
                op = shape.op_parent[op]
            if shape.edge_kind[edge] == EdgeKind.DIFFERENT:
                label = "≠"
            elif names:
                label = names.relation_label(relation) + "⁻¹" * is_inverse(relation)
            else:
                label = str(relation)
            words = [word for _, word in operators]
            graph.add_edge(
                first + shape.head[edge],
                first + shape.tail[edge],
                key=edge,
                kind=EdgeKind(shape.edge_kind[edge]).name.lower(),
                relation=relation,
                label=label,
                operators=tuple(operators),
                negated=words.count("not") % 2 == 1,
                union="or" in words,
            )
    return graph
