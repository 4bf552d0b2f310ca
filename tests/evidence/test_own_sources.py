"""Sources from outside the package, on a graph where only names tell the answers."""

import random

import pytest
import torch

import qgraph
from qgraph import Model, ModelError
from qgraph.evidence import DenseSource, Pairs, Source
from qgraph.evidence.calibrator import SOURCES
from qgraph.evidence.facts import Facts, Hidden
from qgraph.kg.index import FactIndex
from qgraph.testing import check_source, example_facts


def letters(given, position):
    return torch.tensor([ord(name[position]) for name in given.vocabulary.entities.names])


class FirstLetter(DenseSource):
    name = "first_letter"
    position = 0

    @classmethod
    def fit(cls, given):
        return cls(letters=letters(given, cls.position))

    def scores(self, given, heads, relations):
        return (self.letters[heads, None] == self.letters).float()

    def describe(self, head, relation, tail):
        return f"{head} and {tail} share a letter"


class SecondLetter(FirstLetter):
    name = "second_letter"
    position = 1


class BothLetters(Source):
    name = "both_letters"
    pair_features = ("alike",)
    entity_features = ("first", "second")
    rising = True

    @classmethod
    def fit(cls, given):
        return cls(letters=torch.stack([letters(given, 0), letters(given, 1)], 1))

    def entities(self, given, entities, relations):
        columns = [("first", "second").index(name) for name in self.entity_features]
        return self.letters[entities][:, columns] % 7 / 7

    def pairs(self, given, heads, relations):
        row, tail = (self.letters[heads, None] == self.letters).all(2).nonzero().T
        return Pairs.of(given, row, tail, torch.ones(len(row), 1))


def staff(count, seed=0):
    """Each person works at the firm with the same two letters, and lives anywhere."""
    rng, facts = random.Random(seed), []
    for number in range(count):
        code = rng.choice("ABCDE") + rng.choice("abcde")
        facts += [(f"{code} p{seed}-{number}", "works_at", f"{code} firm")]
        facts += [(f"{code} p{seed}-{number}", "lives_in", f"Zz town{rng.randrange(20)}")]
    return facts


FACTS = staff(260)
TEST = FACTS[:80:2]


def hits(model, facts):
    best = (model.ask(f'?x : works_at("{head}", ?x)', top=1)[0].id for head, _, _ in facts)
    return sum(found == tail for found, (_, _, tail) in zip(best, facts, strict=True)) / len(facts)


def trained(*sources):
    known = [fact for fact in FACTS if fact not in TEST]
    return qgraph.train(known, sources=sources, dim=8, epochs=2, progress=False, device="cpu")


@pytest.fixture(
    scope="module", params=[(FirstLetter, SecondLetter), (BothLetters,)], ids=["dense", "sparse"]
)
def model(request):
    return trained(*request.param)


@pytest.mark.parametrize("kind", [FirstLetter, BothLetters])
def test_they_keep_the_contract(kind):
    check_source(kind.fit(example_facts()))


@pytest.mark.slow
def test_they_find_what_structure_cannot_and_give_reasons(model):
    assert hits(model, TEST) == 1
    head, _, tail = TEST[0]
    (edge,) = model.ask(f'?x : works_at("{head}", ?x)', top=1, explain=True)[0].witness.edges
    own = {reason.kind: reason for reason in edge.reasons if reason.kind != "path"}
    assert set(own) == {kind.name for kind in model.weights.calibrator.added}
    assert all(0.5 < reason.confidence < 1 for reason in own.values())
    assert "both_letters" in own or own["first_letter"].rule == f"{head} and {tail} share a letter"
    in_row = model.score(f'?x : works_at("{head}", ?x)')[0, model.vocabulary.entities.find(tail)]
    assert [edge.score, float(in_row)] == pytest.approx(
        [float(model.score_facts(TEST[:1]))] * 2, abs=0.02
    )
    assert sum((e.head, e.relation, e.tail) in TEST for e in model.suggest("works_at", 40)) > 35


@pytest.mark.slow
def test_they_follow_updates_transfers_and_audits(model):
    gone = [fact for fact in FACTS if fact[0] == min(FACTS[80:])[0]]
    newer = model.update(
        add=[("Cd new", "lives_in", "Zz town1"), ("Aa odd", "works_at", "Ee firm")], remove=gone
    )
    assert newer.settings["update"]["removed_entities"] == 1
    assert hits(newer, [("Cd new", "works_at", "Cd firm"), *TEST]) == 1
    others = staff(150, seed=1)
    assert hits(model.transfer(others[1:40:2] + others[40:]), others[:40:2]) > 0.9
    wrong = model.update(
        add=[(TEST[0][0], "works_at", "Aa firm" if TEST[0][2] != "Aa firm" else "Bb firm")]
    )
    assert wrong.audit("works_at", top=1, progress=False)[0].head == TEST[0][0]


@pytest.mark.slow
def test_without_them_the_graph_tells_nothing_and_calibrating_adds_them():
    plain = trained()
    assert hits(plain, TEST) < 0.3 < 0.9 < hits(plain.calibrate(sources=[BothLetters]), TEST)


@pytest.mark.slow
def test_a_saved_model_finds_its_sources_and_features_by_name(model, tmp_path, monkeypatch):
    model.save(tmp_path)
    expected, name = model.score_facts(TEST), model.weights.calibrator.added[0].name
    monkeypatch.setattr(BothLetters, "entity_features", ("second", "first"))
    torch.testing.assert_close(Model.load(tmp_path, "cpu").score_facts(TEST), expected)
    if name == BothLetters.name:
        monkeypatch.setattr(BothLetters, "entity_features", ("first",))
        with pytest.raises(ModelError, match="'both_letters: second' has come or gone"):
            Model.load(tmp_path)
    monkeypatch.delitem(SOURCES, name)
    with pytest.raises(ModelError, match=f"needs the source '{name}'"):
        Model.load(tmp_path)


def test_mistakes_are_named():
    for sources in (FirstLetter, [FirstLetter()], [SOURCES["paths"]]):
        with pytest.raises(ModelError, match="list of your own subclasses"):
            qgraph.train("nowhere", sources=sources)
    for name in ("paths", "two words", "keys"):
        with pytest.raises(ModelError, match="a name of its own"):
            type("Wrong", (Source,), {"name": name})


class Linked(Source):
    """It knows of the pairs that any relation links, and cites that link."""

    name = "linked_somehow"
    pair_features = ("links",)
    rising = True

    def pairs(self, given, heads, relations):
        row, _, tail = given.neighbours(heads)
        return Pairs.of(given, row, tail, torch.ones(len(row), 1))

    def cite(self, given, head, relation, tail):
        _, roles, tails = given.neighbours(torch.tensor([head]))
        return [(head, roles[tails == tail][0], tail)]


def test_neighbours_leave_out_hidden_edges_and_repeated_pairs_add_up():
    facts = torch.tensor([[0, 0, 1], [0, 2, 1], [1, 0, 2]])
    hidden = Hidden.of(torch.tensor([[[0, 2, 1]], [[-1, -1, -1]]]))
    given = example_facts()._replace(facts=Facts(FactIndex(facts, 3, 4)), hidden=hidden)
    found = torch.stack(given.neighbours(torch.tensor([1, 0, 1]), torch.tensor([0, 1, 1])), 1)
    assert found[found[:, 0] == 0].tolist() == [[0, 0, 2], [0, 1, 0]]
    assert given.degree(torch.tensor([1, 0, 1]), torch.tensor([0, 1, 1])).tolist() == [2, 2, 3]
    pairs = Linked().pairs(given, torch.tensor([0, 0]), torch.tensor([0, 0]))
    assert (pairs.position.tolist(), pairs.features.tolist()) == ([1, 4], [[1], [2]])
    assert hidden.relations.min() == -1


def test_the_contract_catches_the_usual_mistakes(monkeypatch):
    check_source(Linked)
    pairs = Linked.pairs
    for name, value, message in (
        ("pair_features", "links", "must be a tuple"),
        ("pair_features", ("one", "two"), r"1\] does not fit"),
        ("cite", lambda self, given, *edge: [edge], "a reason is not recorded"),
        ("pairs", lambda self, g, *rows: pairs(self, g._replace(hidden=None), *rows), "hiding"),
    ):
        with monkeypatch.context() as patch, pytest.raises(AssertionError, match=message):
            patch.setattr(Linked, name, value)
            check_source(Linked)


@pytest.mark.slow
def test_a_reason_shows_the_facts_that_its_source_cites():
    facts = [(f"p{i}", r, f"f{i % 40}") for i in range(200) for r in ("visits", "likes")]
    model = qgraph.train(facts[1:], sources=[Linked], linked=False, dim=8, epochs=2, device="cpu")
    for query in ("?x : visits(p0, ?x)", "?x : visits(?x, f0)"):
        (edge,) = model.ask(query, new=True, explain=True)[0].witness.edges
        (own,) = (reason for reason in edge.reasons if reason.kind == Linked.name)
        assert own.lines() == ["the source linked_somehow speaks for it, because likes(p0, f0)"]
