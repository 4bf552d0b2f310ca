"""The calibrator's inputs about an entity, against their definitions."""

from math import log, log1p

import pytest
import torch
from reference import random_graph

from qgraph import KnowledgeGraph
from qgraph.evidence.facts import Facts
from qgraph.evidence.roles import Roles
from qgraph.evidence.source import Given
from qgraph.kg.index import with_inverses


@pytest.mark.parametrize(("seed", "facts"), [(0, 12), (1, 60), (2, 200)])
def test_features_follow_from_the_heads_of_each_role(seed, facts):
    kg = random_graph(seed, entities=25, relations=18, facts=facts)  # some entities have no fact
    edges = [(h, r) for h, r, _ in with_inverses(kg.train).tolist()]
    heads = [{h for h, r in edges if r == role} for role in range(36)]

    def features(entity, role):
        own = [other for other in range(36) if entity in heads[other]]
        votes = [
            len(heads[other] & heads[role]) / (len(heads[other]) + 1) * (other != role)
            for other in own
        ] or [0]
        count, degree = edges.count((entity, role)), sum(h == entity for h, _ in edges)
        shares = [log(share + 1e-4) / 4 + 1 for share in (sum(votes) / len(votes), max(votes))]
        return [*shares, log1p(count), count == 0, log1p(degree) / 2 - 1, log1p(len(own)) - 1]

    expected = torch.tensor(
        [[features(entity, role) for entity in range(25)] for role in range(36)]
    )
    given, pairs = Given(None, Facts(kg.index())), torch.arange(36 * 25)
    for roles in (Roles(), Roles.fit(given)):
        listed = roles.entities(given, pairs % 25, pairs // 25)
        torch.testing.assert_close(listed[:, :6], expected.flatten(0, 1))


def test_only_entities_of_another_kind_are_ruled_out():
    facts = [(f"person{i}", "lives_in", f"city{i % 20}") for i in range(40)]
    facts += [(f"city{i}", "lies_in", f"land{i % 2}") for i in range(21)]
    kg = KnowledgeGraph.load(facts)
    role = 2 * kg.vocabulary.relations.find("lives_in") + 1
    every = torch.arange(kg.vocabulary.num_entities)
    wrong = Roles().entities(Given(None, Facts(kg.index())), every, every * 0 + role)[:, -1]
    found = {kg.vocabulary.entities.names[e] for e in wrong.nonzero()[:, 0]}
    # Nobody lives in city20 yet, and two lands are too few to tell.
    assert found == {f"person{i}" for i in range(40)}
