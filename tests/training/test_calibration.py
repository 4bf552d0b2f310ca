"""Scores against what is really missing, where a sure rule or an arrival of hubs tries them."""

import random
from dataclasses import replace

import pytest
import torch
from reference import named

import qgraph
from qgraph import KnowledgeGraph
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Given
from qgraph.kg.index import FactIndex
from qgraph.metrics.links import link_scorers
from qgraph.nn import SCORERS, LinkPredictor
from qgraph.training.tempering import temper


@pytest.mark.slow
def test_a_sure_edge_scores_by_how_many_facts_are_missing():
    """People are citizens of their town's country. 500 such facts are missing, half of them in the
    validation split. So a sure edge has an even chance to be held out, and is certain after that.
    """
    people = range(2400)
    facts = [(f"p{i}", "citizen_of", f"country{i % 120 % 30}") for i in people]
    facts += [(f"p{i}", "lives_in", f"town{i % 120}") for i in people]
    facts += [(f"town{i}", "lies_in", f"country{i % 30}") for i in range(120)]
    kg = KnowledgeGraph.load(facts)
    citizens = (kg.train[:, 1] == 2 * kg.vocabulary.relations.find("citizen_of")).nonzero()[:, 0]
    missing = citizens[random.Random(0).sample(people, 500)]
    kept = torch.ones(len(facts), dtype=torch.bool).index_fill_(0, missing, False)
    valid, unseen = kg.train[missing].chunk(2)
    kg = replace(kg, train=kg.train[kept], valid=valid)
    model = qgraph.train(kg, dim=16, epochs=3, progress=False, device="cpu")

    rows = link_scorers(model.weights.calibrator, Given(model.predictor, Facts(kg.index())))["ask"]
    rows(unseen[:, 0], unseen[:, 1], before := torch.empty(250, kg.vocabulary.num_entities))
    assert float(before.gather(1, unseen[:, 2:]).mean()) == pytest.approx(0.5, abs=0.08)
    assert float(model.score_facts(named(kg, unseen)).mean()) > 0.85


def films(directors):
    """A director keeps to one genre, as a rule. Six genres are hubs, and sixty are small."""
    rng, facts = random.Random(0), []
    for director in range(directors):
        genre = f"hub{rng.randrange(6)}" if director % 4 else f"niche{rng.randrange(60)}"
        for film in range(6 * director, 6 * director + 6):
            usual = rng.random() < 0.7
            facts.append((f"f{film}", "directed_by", f"d{director}"))
            facts.append((f"f{film}", "genre", genre if usual else f"hub{rng.randrange(6)}"))
    return facts


@pytest.mark.parametrize("directors", [500, 1000], ids=["small", "with an embedding"])
@pytest.mark.slow
def test_hubs_that_arrive_later_are_predicted_as_if_they_had_been_there(directors):
    facts, rng = films(directors), random.Random(1)
    early = [fact for fact in facts if not fact[2].startswith("hub")]
    late = [fact for fact in facts if fact[2].startswith("hub")]
    rng.shuffle(late)
    arriving, test = late[400:], late[:400]
    options = {"dim": 32, "progress": False, "device": "cpu"}
    updated = qgraph.train(early, **options).update(add=arriving)
    retrained = qgraph.train(early + arriving, **options)

    def mrr(model):
        """Among all genres, for the films whose genre was left out."""
        rows = model.score([f"?g : genre({film}, ?g)" for film, _, _ in test])
        true = torch.tensor([model.vocabulary.entities.find(genre) for _, _, genre in test])
        return float((1 / (rows >= rows.gather(1, true[:, None])).sum(1)).mean())

    assert mrr(updated) > 0.95 * mrr(retrained) > 0.6
    assert set(named(updated.graph, updated.graph.facts("valid"))) == set(early + arriving)
    assert (updated.score_facts(arriving) == 1).all()


@pytest.mark.slow
def test_calibrating_after_small_updates_keeps_what_they_brought():
    """The old validation facts have no hub, and would teach that none is ever missing."""
    facts = films(500)
    late = [fact for fact in facts if fact[2].startswith("hub")]
    random.Random(1).shuffle(late)
    early = [fact for fact in facts if not fact[2].startswith("hub")]
    model = qgraph.train(early, dim=32, progress=False, device="cpu")
    for start in range(200, len(late), 150):
        model = model.update(add=late[start : start + 150])
    assert float(model.calibrate().score_facts(late[:200]).mean()) > 0.04


@pytest.mark.parametrize(("stretch", "left"), [(1.1, 1.0), (1.0, 1.0), (0.9, 0.9)])
def test_vectors_that_are_too_long_are_tempered_to_their_peers(stretch, left):
    """Half of the entities are copies of the others, with copies of their facts."""
    generator, count = torch.Generator().manual_seed(0), 600
    heads = torch.arange(count)
    facts = torch.stack([heads, 0 * heads, (heads + 1) % count], 1)
    index = FactIndex(torch.cat([facts, facts + torch.tensor([count, 0, count])]), 2 * count, 2)
    vectors = torch.nn.functional.normalize(torch.randn(count, 16, generator=generator)) * 4
    entities = torch.cat([vectors, stretch * vectors])
    predictor = LinkPredictor(
        SCORERS["distmult"](), entities, torch.randn(2, 16, generator=generator)
    )
    temper(predictor, index, torch.arange(2 * count) >= count, seed=0)
    assert torch.equal(predictor.entities[:count], vectors)
    assert float(predictor.entities[count:].norm() / vectors.norm()) == pytest.approx(
        left, abs=0.03
    )
