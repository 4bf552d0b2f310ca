"""Many threads on one model, and one deadline for every method and engine."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, dataclass

import pytest
import torch

from qgraph import Model, QueryError, limits
from qgraph.cache import RowCache
from qgraph.methods import METHODS
from qgraph.methods.search import Beam

PATH = "?x : borders(Peru, ?y) and borders(?y, ?z) and speaks(?z, ?x)"
QUESTIONS = [
    *((PATH, method) for method in METHODS),
    ("?x : borders(Chad, ?x) and not uses(?x, Euro)", "propagate"),
    ("?x : borders(?x, ?y) and borders(?y, ?z) and borders(?z, Laos) and ?x != ?z", "propagate"),
    ("?c, ?m : borders(Mali, ?c) and uses(?c, ?m)", "propagate"),
    ("?l : count(?c : speaks(?c, ?l) and borders(Niger, ?c)) >= 2", "propagate"),
    ("SELECT ?m WHERE { :France :borders ?c . ?c :uses ?m }", "propagate"),
]


def fresh(model):
    return Model(model.graph, model.weights, model.settings)


@pytest.mark.slow
@pytest.mark.parametrize("cache_mb", [None, 0.1], ids=["roomy", "crowded"])
def test_eight_threads_get_the_answers_of_one_during_updates(countries, cache_mb):
    def ask(model, query, method):
        options = {"cache_mb": cache_mb} if method in ("propagate", "cqd-beam") else {}
        answers = model.ask(query, method, top=5, explain=True, **options)
        return [a.ids for a in answers], [a.score for a in answers], answers[0].witness.score

    alone, shared = fresh(countries), fresh(countries)
    expected = {question: ask(alone, *question) for question in QUESTIONS}
    order = random.Random(0).sample(QUESTIONS * 4, 4 * len(QUESTIONS))
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(ask, shared, *question) for question in order]
        newer = [shared.update(add=[(f"Isle{n}", "borders", "Peru")]) for n in range(4)]
    for question, job in zip(order, jobs, strict=True):
        ids, scores, best = job.result()
        assert ids == expected[question][0], question
        assert [*scores, best] == pytest.approx(
            [*expected[question][1], expected[question][2]], abs=1e-4
        )
    assert newer[3].ask("borders(Isle3, Peru)")[0].known
    assert not shared.vocabulary.entities.has("Isle3")


def test_a_question_that_is_stuck_holds_up_no_other(model, monkeypatch):
    """It is stuck in the middle of filling the very cache that the other one uses."""
    entered, released = threading.Event(), threading.Event()

    @dataclass(eq=False)
    class Stuck(Beam):
        name = "stuck"

        def edge_scores(self):
            def scores(heads, relations):
                if threading.current_thread() is not threading.main_thread():
                    entered.set()
                    assert released.wait(60)
                return self.weights.predictor(heads, relations).sigmoid()

            return scores

    monkeypatch.setitem(globals(), "Stuck", Stuck)
    monkeypatch.setitem(METHODS, "stuck", f"{__name__}:Stuck")
    model, query = fresh(model), "?x : r0(e1, ?x)"
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(model.ask, query, "stuck")
        assert entered.wait(60)
        quick = model.ask(query, "stuck")
        assert not slow.done()
        released.set()
    assert slow.result() == quick and len(quick) == 7


@pytest.mark.parametrize("capacity", [4, 50])
def test_threads_that_share_a_cache_each_read_their_own_rows(capacity):
    cache = RowCache(
        lambda keys, out: out.copy_(keys[:, None]), torch.empty(0), 2**10, capacity / 256
    )

    def read(seed):
        rng = random.Random(seed)
        for _ in range(200):
            keys = torch.tensor(rng.choices(range(3 * capacity), k=rng.randint(1, 4)))
            assert (cache.gather(keys, torch.empty(len(keys), 2**10)) == keys[:, None]).all()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read, range(8)))
    assert len(cache.rows) <= capacity and not cache.held


@pytest.mark.parametrize(("query", "method"), QUESTIONS)
def test_every_method_and_engine_looks_at_the_deadline(countries, monkeypatch, query, method):
    """The clock moves by a second each time that it is read."""
    model, ticks = fresh(countries), iter(range(10**9))
    expected = model.ask(query, method, explain=True)
    with monkeypatch.context() as patch, pytest.raises(QueryError, match="timeout of 1.5 seconds"):
        patch.setattr(limits, "monotonic", lambda: next(ticks))
        model.ask(query, method, explain=True, timeout=1.5)
    assert model.ask(query, method, explain=True) == expected


def test_a_snapshot_cannot_be_changed(model):
    with pytest.raises(FrozenInstanceError):
        model.snapshot.weights = None


def test_large_tables_give_the_same_answers_on_their_own_thread(countries, monkeypatch):
    asked = [countries.ask(*question, explain=True) for question in QUESTIONS[-3:]]
    monkeypatch.setattr(limits.BUDGETS, "watched_bindings", 0)
    assert [countries.ask(*question, explain=True) for question in QUESTIONS[-3:]] == asked


def test_work_that_cannot_be_interrupted_is_abandoned_and_then_stops():
    released, stopped = threading.Event(), threading.Event()

    def sort():
        assert released.wait(60)
        with pytest.raises(QueryError):
            limits.check_deadline()
        stopped.set()

    with pytest.raises(QueryError, match="timeout"), limits.Deadline(0.01):
        limits.watched(2**30, sort)
    released.set()
    assert stopped.wait(60)


def test_an_old_question_gives_way_only_while_a_young_one_runs(monkeypatch):
    pauses, old = [], limits.Deadline(None)
    monkeypatch.setattr(limits, "sleep", pauses.append)
    old.start -= 2
    old.check()
    with limits.Deadline(None):
        limits.check_deadline()
        assert not pauses
        old.check()
    old.check()
    assert pauses == [0]
