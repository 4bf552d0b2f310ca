"""An edge is shown with one score, against the whole rows of its two ends from ``Model.score``."""

import random
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import fmean

import pytest
import torch
from reference import LOGICS, any_query, both_ends, queries, shown_scores
from torch import nn

from qgraph import Model, methods
from qgraph.evidence import paths
from qgraph.evidence.edges import LearnedEdges
from qgraph.limits import BUDGETS
from qgraph.methods.search import Propagate
from qgraph.query.text import to_text
from qgraph.survey import missing
from tests.asking.test_explanations import recompute
from tests.asking.test_language import Maker, rescored, world


def close(expected):
    return pytest.approx(expected, rel=1e-3, abs=1e-9)


def fresh(model):
    """The same model without its caches."""
    return Model(model.graph, model.weights, model.settings)


@pytest.fixture(scope="module")
def starved(countries):
    """A model whose walks run out of their budget everywhere, as they do at hubs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "BUDGET", 24)
        yield fresh(countries)


@pytest.fixture(scope="module")
def ends(starved):
    """Gives a fact's score in its head's row and in its tail's."""
    tables, ids = cache(lambda r: both_ends(starved, r)), starved.vocabulary.entities.ids
    return lambda head, relation, tail: tables(relation)[:, ids[head], ids[tail]].tolist()


@pytest.fixture(scope="module")
def disputed(starved, ends):
    """Suggestions that score far more from the head, and as many that do from the tail."""
    found = [(e, *ends(*fact(e))) for e in starved.suggest(top=400, progress=False)]
    by_head = [e for e, from_head, from_tail in found if from_head > from_tail + 0.05][:4]
    by_tail = [e for e, from_head, from_tail in found if from_tail > from_head + 0.05][:4]
    assert len(by_head) == len(by_tail) == 4
    return by_head + by_tail


def fact(edge):
    return edge.head_id, edge.relation, edge.tail_id


def ways_to_ask(edge):
    """Queries, each with the ids of the answer that stands for ``edge``."""
    h, r, t = fact(edge)
    return [
        (f'?x : {r}("{h}", ?x)', (t,)),
        (f'?x : {r}(?x, "{t}")', (h,)),
        (f'{r}("{h}", "{t}")', ()),
        (f'?x, ?y : {r}(?x, ?y) and ?y = "{t}"', (h, t)),
        (f'?r : ?r("{h}", "{t}")', (r,)),
    ]


def test_a_fact_has_one_score_however_it_is_asked(starved, ends, disputed):
    for edge in disputed:
        expected = close(fmean(ends(*fact(edge))))
        assert edge.score == expected and starved.score_facts([fact(edge)]).item() == expected
        for query, ids in ways_to_ask(edge):
            every = {a.ids: a.score for a in starved.ask(query, top=None, new=True)}
            assert every[ids] == expected, query
            assert list(every.values()) == sorted(every.values(), reverse=True)
            for top in (1, 10):
                few = {a.ids: a.score for a in starved.ask(query, top=top, new=True)}
                assert few == close({ids: every[ids] for ids in few}), query


def test_a_fact_has_the_same_reasons_however_it_is_asked(starved, disputed):
    assert sum(edge.reasons[0].kind == "path" for edge in disputed) > len(disputed) / 2
    for edge in disputed:
        for query, ids in ways_to_ask(edge):
            answers = starved.ask(query, top=50, new=True, explain=True)
            ((shown,),) = [a.witness.edges for a in answers if a.ids == ids]
            found, expected = ([(r.rule, r.facts) for r in e.reasons] for e in (shown, edge))
            assert found == expected, query


def test_an_answer_enters_the_top_by_its_other_end(starved, ends):
    names, overtaken = starved.vocabulary.entities.names, 0
    for edge in starved.suggest("borders", top=60, progress=False):
        row = {tail: ends(edge.head_id, "borders", tail) for tail in names}
        row = {tail: scores for tail, scores in row.items() if scores[0] < 1}
        (best,) = starved.ask(f'?x : borders("{edge.head_id}", ?x)', top=1, new=True)
        assert best.score == close(fmean(row[best.id]))
        overtaken += row[best.id][0] < max(from_head for from_head, _ in row.values())
    assert overtaken


@pytest.mark.parametrize("spare", [0, 4096])
@pytest.mark.parametrize("top", [1, 30, 200])
@pytest.mark.slow
def test_a_search_of_all_rows_misses_no_suggestion(starved, monkeypatch, top, spare):
    """With few candidates to spare, it takes the rows of the tails to find some."""
    monkeypatch.setattr(missing, "_SPARE_OF_ALL", spare)
    table = shown_scores(both_ends(starved, "borders"))
    expected = table[table < 1].topk(top).values.tolist()
    assert [e.score for e in starved.suggest("borders", top=top, progress=False)] == close(expected)


def test_many_facts_score_as_few_do(starved):
    """Some are read from whole rows and some one by one, and most are ruled out."""
    width, relation = starved.vocabulary.num_entities, starved.vocabulary.relations.find("borders")
    table = both_ends(starved, "borders")
    pairs = torch.randint(width, (3000, 2), generator=torch.Generator().manual_seed(0))
    pairs[:500, 0] = starved.vocabulary.entities.ids["Peru"]
    heads, tails = torch.cat([pairs, (table[0] == 1).nonzero()[:20]]).T
    facts = torch.stack([heads, torch.full_like(heads, 2 * relation), tails], 1)
    found = starved.score_facts(facts)
    torch.testing.assert_close(found, shown_scores(table)[heads, tails], rtol=1e-3, atol=1e-30)


@pytest.mark.parametrize(
    "query",
    [
        "?y : borders(Peru, ?x) and borders(?x, ?y)",
        "?x : speaks(?x, French) and not borders(?x, Mali)",
        "?x, ?y : borders(?x, Chad) and borders(?x, ?y)",
        "?x : count(?y : borders(?x, ?y) and in_continent(?y, Asia)) >= 3",
        "?x : borders+(Haiti, ?x)",
        "SELECT ?x ?y { ?x :borders :Chad . ?x :speaks ?y }",
    ],
)
def test_witnesses_show_the_same_scores(starved, ends, query):
    plain, explained = (starved.ask(query, new=True, explain=count) for count in (0, 5))
    assert [(a.ids, a.score) for a in plain] == [(a.ids, a.score) for a in explained]
    edges = [edge for a in explained for witness in a.witnesses for edge in witness.edges]
    assert [e.score for e in edges] == close([fmean(ends(*fact(e))) for e in edges])
    assert not all(edge.known for edge in edges)


def test_a_question_leaves_no_trace(starved, disputed):
    model, (query, _) = fresh(starved), ways_to_ask(disputed[-1])[0]
    later = query.replace("?x :", "?y :") + " and borders(?x, ?y)"
    model.ask(query, top=None)
    assert [a.score for a in model.ask(later)] == close([a.score for a in fresh(model).ask(later)])
    method, names = model.snapshot.method("propagate"), model.vocabulary
    head, relation, _ = fact(disputed[-1])
    key = 2 * names.relations.find(relation) * names.num_entities + names.entities.ids[head]
    cached = method.edges.gather(torch.tensor([key]), torch.empty(1, names.num_entities))
    assert torch.equal(cached, model.score(query))


@pytest.mark.parametrize("head", ["?y", "?x, ?y"])
def test_a_long_list_is_reconciled_at_its_head_and_in_its_witnesses(
    starved, ends, monkeypatch, head
):
    query = f"{head} : borders(Nepal, ?x) and borders(?x, ?y)"
    few = starved.ask(query, top=5, new=True)
    monkeypatch.setattr(BUDGETS, "reconciled_answers", 5)
    plain, explained = (starved.ask(query, top=60, new=True, explain=n) for n in (0, 1))
    assert [(a.ids, a.score) for a in plain] == [(a.ids, a.score) for a in explained]
    scores = [answer.score for answer in plain]
    assert len(scores) == 60 and scores == sorted(scores, reverse=True)
    assert scores[:5] == close([answer.score for answer in few])
    edges = [edge for answer in explained for edge in answer.witness.edges]
    assert [e.score for e in edges] == close([fmean(ends(*fact(e))) for e in edges])


@pytest.mark.parametrize("query", ["?x : borders(Chad, ?x)", "?x, ?y : speaks(?x, ?y)"])
def test_all_the_facts_of_one_atom_are_reconciled(starved, ends, query):
    answers = starved.ask(query, top=250, new=True)
    relation, head = ("borders", ("Chad",)) if "Chad" in query else ("speaks", ())
    pairs = [(*head, *answer.ids) for answer in answers]
    assert len(pairs) > BUDGETS.reconciled_answers + BUDGETS.spare_answers
    assert [a.score for a in answers] == close([fmean(ends(h, relation, t)) for h, t in pairs])


def test_a_model_of_format_1_shows_the_scores_of_its_rows():
    model = Model.load(Path(__file__).parents[1] / "format-1", "cpu")
    table, ids = both_ends(model, "r0"), model.vocabulary.entities.ids
    assert (table[0] - table[1]).abs().max() > 0.01
    from_head, from_tail = table[0, ids["e1"]], table[1, :, ids["e1"]]
    for atom, row in ("r0(e1, ?x)", from_head), ("r0(?x, e1)", from_tail):
        answers = model.ask(f"?x : {atom}", explain=True)
        assert [a.score for a in answers] == close([float(row[ids[a.id]]) for a in answers])
    for edge in model.suggest("r0", top=5, progress=False):
        expected = close(float(table[0, ids[edge.head_id], ids[edge.tail_id]]))
        assert edge.score == expected and model.score_facts([fact(edge)]).item() == expected


def directed(model):
    """A model of the same predictor that can only read its rows."""

    class Rows(nn.Module):
        def forward(self, heads, relations):
            return model.predictor(heads, relations)

    return Model.from_predictor(Rows(), model.graph)


@pytest.mark.slow
def test_a_directed_predictor_scores_few_rows_for_a_long_list(countries, monkeypatch):
    own, rows, write = directed(countries), [], LearnedEdges.__call__

    def counted(self, heads, *others):
        rows.extend(heads.tolist())
        write(self, heads, *others)

    monkeypatch.setattr(LearnedEdges, "__call__", counted)
    answers = own.ask("?x : borders(Chad, ?x)", top=None, new=True)
    assert len(rows) == 1 + BUDGETS.reconciled_answers + BUDGETS.spare_answers < len(answers)


def test_a_directed_predictor_is_shown_with_one_score_too(model):
    own = directed(model)
    table = both_ends(own, "r0")
    assert (table[0] - table[1]).abs().max() > 0.01
    for query, row in ("r0(e1, ?x)", table[:, 1]), ("r0(?x, e1)", table[:, :, 1]):
        found = {int(a.id[1:]): a.score for a in own.ask(f"?x : {query}", top=None)}
        assert found == close({e: s for e, s in enumerate(row.mean(0).tolist()) if row[:, e].all()})


def test_the_rule_of_qto_is_shown_as_published(model):
    query = "?x : r0(e1, ?x)"
    found = {a.id: a.score for a in model.ask(query, calibration="qto")}
    row = model.score(query, calibration="qto")[0].tolist()
    assert found == close({f"e{e}": score for e, score in enumerate(row)})


class Disagreeing(Propagate):
    """Each direction of an edge has a random score, and the mean of the two is shown."""

    def edge_scores(self):
        return lambda heads, relations: self.table[relations, heads]

    def prepare(self):
        super().prepare()
        size = self.index.num_relations, self.index.num_entities, self.index.num_entities
        self.table = 0.9 * torch.rand(size, generator=torch.Generator().manual_seed(0)) ** 3
        relations, heads, tails = torch.ones(size).nonzero().T
        recorded = self.index.contains(torch.stack([heads, relations, tails], 1))
        self.table[recorded.view(size)] = 1
        self.mean = (self.table + self.table[torch.arange(size[0]) ^ 1].mT) / 2
        self.shown = self.mean_of_ends

    def mean_of_ends(self, edges, near):
        heads, relations, tails = edges.T
        torch.testing.assert_close(near, self.table[relations, heads, tails])
        return self.mean[relations, heads, tails]

    def clues(self, edges):
        return [[] for _ in edges]


def check_answers(model, query, t_norm, recomputed):
    """The witnesses have the shown scores, and give the answers theirs whether shown or not."""
    options = {"top": 4, "t_norm": t_norm}
    plain, explained = (model.ask(query, "disagreeing", explain=n, **options) for n in (0, 5))
    assert {a.ids: a.score for a in explained} == close({a.ids: a.score for a in plain}), query
    assert list(explained) == sorted(explained, key=lambda a: (not a.known, -a.score))
    mean, names = model.snapshot.method("disagreeing", t_norm=t_norm).mean, model.vocabulary
    for answer in explained:
        scores = [witness.score for witness in answer.witnesses]
        assert scores == sorted(scores, reverse=True)
        assert [*scores, 0][0] == pytest.approx(answer.score, abs=1e-5), query
        for witness in answer.witnesses:
            assert recomputed(witness) == pytest.approx(witness.score, abs=1e-4), query
            for edge in witness.edges:
                if not edge.known and edge.head_id and edge.tail_id:
                    head, tail = map(names.entities.ids.get, (edge.head_id, edge.tail_id))
                    expected = mean[2 * names.relations.find(edge.relation), head, tail]
                    assert edge.score == close(float(expected)), query


@pytest.fixture
def disagreeing(monkeypatch):
    monkeypatch.setitem(methods.METHODS, "disagreeing", f"{__name__}:Disagreeing")


@pytest.mark.parametrize("t_norm", LOGICS)
@pytest.mark.slow
def test_any_query_over_sets_follows_from_its_shown_edges(model, disagreeing, t_norm):
    for query in queries(any_query, 25, len(t_norm)):
        check_answers(model, query, t_norm, lambda w: recompute(w.structure, w.edges, t_norm, 8))


@pytest.mark.parametrize("t_norm", LOGICS)
@pytest.mark.slow
def test_any_join_follows_from_its_shown_edges(disagreeing, t_norm):
    maker = Maker(random.Random(len(t_norm)))
    for _ in range(40):
        query = to_text(maker.query())
        check_answers(world(0)[0], query, t_norm, lambda w: rescored(w.structure, w, t_norm))


def test_a_count_follows_from_the_shown_scores_of_its_members(disagreeing):
    model, names = world(0)[0], world(0)[0].vocabulary
    chances = model.snapshot.method("disagreeing").mean[2 * names.relations.find("p")].tolist()
    expected = {}
    for name, row in zip(names.entities.names, chances, strict=True):
        shares = {0: 1.0}
        for chance in row:
            before, shares = shares, defaultdict(float)
            for number, share in before.items():
                shares[number] += share * (1 - chance)
                shares[number + 1] += share * chance
        expected[name] = sum(share for number, share in shares.items() if number >= 3)
    answers = model.ask("?x : count(?y : p(?x, ?y)) >= 3", "disagreeing")
    assert {a.id: a.score for a in answers} == close(expected)
