"""Drawings are checked as rendered: where their text, nodes, boxes and arrows end up."""

import io
import random
import re
import sys
from itertools import combinations, pairwise
from math import dist

import numpy as np
import pytest
import torch

import qgraph
from qgraph import KnowledgeGraph, QGraphError, QueryBatch, QueryError
from qgraph.asking.answers import Answer, Edge, Reason, Witness
from qgraph.benchmark.patterns import PATTERNS, flatten, to_query
from qgraph.query.shape import encode
from qgraph.query.text import quote
from qgraph.viz import draw_batch, draw_query, draw_variables, draw_witness, text
from qgraph.viz.vectors import fillers, variable_vectors

plt = pytest.importorskip("matplotlib.pyplot")
pygraphviz = pytest.importorskip("pygraphviz")
plt.switch_backend("agg")

GERMANY = "?l : borders(Germany, ?c) and speaks(?c, ?l) and not uses(?c, Euro)"
AWKWARD = [
    "<script>",
    "=1+1",
    "$x^$",
    r"\$ $\frac$",
    "a\x00\x1b[31m\nb\u202e",
    "W" * 500,
    "so long" * 30,
    '<<B>"\\N" -> {a|b}</B>>',
    "Αθήνα, Київ",
]
ODD = [
    "?x : r(?x, ?x) and not s(?x, ?x)",
    "?x : r(?x, ?y) and r(?y, ?x) and s(?x, ?y) and ?x != ?y",
    "?x : r(?x, ?y) and r(?y, ?z) and r(?z, ?x) and known s(?z, a)",
    "?x : (r(a, ?y) or t(b, ?x)) and s(?y, ?x)",
    "?x : r(a, ?x) and not (s(?x, ?y) and not (t(?y, b) or (t(?y, c) and r(?y, ?y))))",
    "?x : r(a, ?x) and s(b, c) and t(?y, ?z)",
]


@pytest.fixture(scope="module")
def kg():
    facts = [("a", "r", "b"), ("b", "s", "c"), ("c", "t", "a")]
    return KnowledgeGraph.load(facts + [(name, name, "a") for name in AWKWARD])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def inside(inner, outer):
    return outer.contains(*inner.min) and outer.contains(*inner.max)


class Picture:
    """A rendered figure. Making one checks that all of its text can be read."""

    def __init__(self, figure, ax=None):
        figure.draw_without_rendering()
        self.ax = ax or figure.axes[0]
        self.texts = [(t.get_text(), t.get_window_extent()) for t in self.ax.texts]
        self.words = [word for word, _ in self.texts]
        nodes, self.boxes = self.extents("node"), self.extents("box")
        for (first, a), (second, b) in combinations(self.texts, 2):
            assert not a.overlaps(b), (first, second)
        assert not any(a.overlaps(b) for a, b in combinations(nodes, 2))
        for word, area in self.texts:
            assert inside(area, self.ax.bbox), word
            assert all(inside(area, s) for s in nodes + self.boxes if area.overlaps(s)), word
        for node in nodes:
            assert sum(area.overlaps(node) for _, area in self.texts) <= 1
        for a, b in combinations(self.boxes + nodes, 2):
            assert not a.overlaps(b) or inside(a, b) or inside(b, a)

    def patches(self, shape):
        return [patch for patch in self.ax.patches if patch.get_gid() == shape]

    def extents(self, shape):
        return [patch.get_window_extent() for patch in self.patches(shape)]

    def at(self, word):
        return self.texts[self.words.index(word)][1]

    def arrows(self):
        """Each arrow as (head, label, tail): the nodes that it joins and the text above it."""
        nodes = [(w, n) for n in self.extents("node") for w, area in self.texts if inside(area, n)]

        def nearest(point, among):
            return min(among, key=lambda item: dist(point, np.clip(point, *item[1].get_points())))[
                0
            ]

        found, patches = [], self.patches("arrow")
        for tip, line in zip(patches[::2], patches[1::2], strict=True):
            points = self.ax.transData.transform(line.get_path().vertices)
            if len(points) > 4:  # The legend's lines have four points.
                steps = np.diff(points, axis=0)  # A line halts beneath the middle of its label.
                halts = [i for i in range(1, len(steps) - 1) if not steps[i].any()]
                middle = points[min(halts, key=lambda i: dist(steps[i - 1], steps[i + 1]))]
                label = nearest(middle, [x for x in self.texts if x[1].y0 >= middle[1]])
                end = self.ax.transData.transform(tip.get_xy()[0])
                found.append((nearest(points[0], nodes), label, nearest(end, nodes)))
        return sorted(found)

    def crossed(self):
        """The text that some line runs through."""
        paths = [self.ax.transData.transform_path(p.get_path()) for p in self.patches("arrow")]
        lines = [type(path)(path.to_polygons(closed_only=False)[0]) for path in paths]
        return [w for w, a in self.texts if any(x.intersects_bbox(a, filled=False) for x in lines)]

    def box_of(self, title):
        """The text in the innermost box around ``title``."""
        box = min((b for b in self.boxes if inside(self.at(title), b)), key=lambda b: b.width)
        return {word for word, area in self.texts if inside(area, box)} - {title}


def test_a_query_runs_left_to_right_with_arrows_as_written(kg):
    picture = Picture(draw_query("?x : r(a, ?y) and s(?x, ?y)", kg))
    lefts = [picture.at(word).x0 for word in ("a", "r", "?y", "s", "?x")]
    assert lefts == sorted(lefts)
    heads = [p.get_xy() for p in picture.patches("arrow") if hasattr(p, "get_xy")]
    assert [tip[0] > base[0] for tip, base, *_ in heads] == [True, False]


def test_all_patterns_as_one_batch():
    queries = [to_query(form, range(len(flatten(form)))) for form in PATTERNS.values()]
    picture = Picture(draw_batch(QueryBatch.from_queries(queries)))
    assert [picture.words.count(word) for word in ("?x", "or", "not")] == [14, 2, 1]
    assert sum(word.startswith("not ") for word in picture.words) == 4
    assert not picture.crossed()


@pytest.mark.parametrize("query", ODD)
def test_odd_shapes_show_every_atom(query, kg):
    picture = Picture(draw_query(query, kg))
    atoms = re.findall(r"(\w)\((\S+), (\S+?)\)", query)
    drawn = [(label.split()[-1], head, tail) for head, label, tail in picture.arrows()]
    assert sorted(drawn) == sorted(atoms) and not picture.crossed()
    assert picture.words.count("≠") == query.count("!=")
    others = [area for word, area in picture.texts if word in ("?y", "?z", "a", "b", "c")]
    assert all(area.x1 < picture.at("?x").x0 for area in others)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_random_queries_stay_legible(seed, kg, capfd):
    pick = random.Random(seed).choice

    def formula(depth):
        if depth:
            parts = pick([" and ", " or "]).join(formula(pick(range(depth))) for _ in range(3))
            return f"{pick(['', 'not '])}({parts})"
        head, tail = (pick(["?x", "?y", "?z", "?w", quote(pick(AWKWARD))]) for _ in range(2))
        return f"{pick(['', 'not ', 'known '])}{quote(pick(['r', *AWKWARD]))}({head}, {tail})"

    Picture(draw_query(f"?x : exists ?y, ?z, ?w . r(?y, ?x) and {formula(2)}", kg))
    assert capfd.readouterr() == ("", "")  # Graphviz warns on the process's own streams.


def test_a_negated_group_differs_from_negated_atoms(kg):
    apart = Picture(draw_query("?x : r(a, ?x) and not s(b, ?x) and not t(c, ?x)", kg))
    assert {"not s", "not t"} <= set(apart.words) and not apart.boxes
    whole = Picture(draw_query("?x : r(a, ?x) and not (s(b, ?x) and t(c, ?x))", kg))
    assert whole.box_of("not") == {"b", "s", "c", "t"}


def test_a_variable_lies_in_the_negation_that_binds_it(kg):
    assert Picture(draw_query("?x : not r(?x, ?y)", kg)).box_of("not") == {"?y", "r"}
    outside = draw_query("?x : exists ?y . not (r(?x, ?y) and s(?y, a))", kg)
    assert Picture(outside).box_of("not") == {"r", "s", "a"}


def test_a_union_holds_its_branches_and_nothing_else(kg):
    picture = Picture(draw_query("?x : ((r(a, ?y) and s(?y, ?x)) or t(b, ?x)) and ?x != c", kg))
    assert picture.box_of("or") == {"and", "a", "r", "?y", "s", "t", "b"}
    assert picture.box_of("and") == {"a", "r", "?y", "s"}


def test_the_legend_has_only_what_appears(kg):
    plain = Picture(draw_query("?x : r(a, ?x)", kg)).words
    assert set(plain) == {"a", "r", "?x", "entity", "answer"}
    more = Picture(draw_query("?x : not known r(a, ?x) and ?x != a", kg)).words
    assert set(more) - set(plain) == {
        "not known r",
        "≠",
        "negated",
        "inequality",
        "recorded facts only",
    }


def test_awkward_names_stay_text(kg):
    query = "?x : " + " and ".join(f"{quote(name)}({quote(name)}, ?x)" for name in AWKWARD)
    with plt.rc_context({"text.usetex": True}):
        figure = draw_query(query, kg)
    words = Picture(figure).words
    assert all(words.count(name) == 2 for name in AWKWARD[:4])
    assert all(word.replace("\n", "").isprintable() and len(word) < 70 for word in words)
    for kind in "png", "svg", "pdf":
        figure.savefig(io.BytesIO(), format=kind)


def test_graphviz_is_given_no_name(monkeypatch):
    given, layout = [], pygraphviz.AGraph.layout
    monkeypatch.setattr(
        pygraphviz.AGraph,
        "layout",
        lambda self, prog: given.append(str(self)) or layout(self, prog),
    )
    reason = Reason("", 0.5, (fact("Xa", "Xs", "Xc"), fact("Xc", "Xt", "Xb")))
    draw_witness(answer_by("Xb", guess("Xa", "Xr", "Xb", reason)))
    assert len(given) == 1 and not re.search("X[a-z]", given[0])


def test_a_drawing_fits_given_axes_that_shrink_later(kg):
    figure, (left, right) = plt.subplots(1, 2, figsize=(14, 6), dpi=200)
    assert draw_query(ODD[4], kg, ax=right) is figure
    figure.set_size_inches(7, 3)
    Picture(figure, right)
    assert not left.texts and plt.get_fignums() == [figure.number]


def test_a_batch_states_its_limit_and_numbers_its_nodes(kg):
    batch = QueryBatch.from_queries(["?x : r(a, ?x)"] * 1000, kg)
    words = Picture(draw_batch(batch, kg, limit=2, numbers=True)).words
    assert {"0: ?x", "1: a", "2: ?x", "3: a", "The first 2 of 1,000 queries."} <= set(words)
    assert "query 2" not in words


def test_a_witness_tells_known_from_predicted():
    edges = (
        Edge("$x^$", "r", "b", 1, True, False, "a", "b"),
        Edge("b", "s", "c", 0.25, False, False, "b", "c"),
    )
    parts = [
        {"op": "edge", "edge": 0},
        {"op": "edge", "edge": 1},
        {"op": "not", "score": 1, "parts": [], "looked_for": "t(b, ?z)"},
        {"op": "different", "text": "b != c"},
    ]
    witness = Witness(0.25, {"?y": "b"}, edges, {"op": "and", "parts": parts}, {"?y": "b"})
    picture = Picture(draw_witness(Answer("c", "c", 0.25, False, witnesses=(witness,))))
    assert {"$x^$", "?y = b", "1.0000", "0.2500", "b != c"} <= set(picture.words)
    assert picture.arrows() == [("$x^$", "r", "?y = b"), ("?y = b", "s", "c")]
    assert picture.box_of("not  1.0000") == {"t(b, ?z)\nnone found"}
    lines = [patch for patch in picture.patches("arrow") if not hasattr(patch, "get_xy")]
    assert [line.get_linestyle() for line in lines[:2]] == ["-", "--"]


def fact(head, relation, tail):
    return Edge(head, relation, tail, 1, True, False, head, tail)


def guess(head, relation, tail, *reasons, negated=False):
    return Edge(head, relation, tail, 0.4, False, negated, head, tail, reasons)


def answer_by(entity, *edges):
    parts = [{"op": "edge", "edge": place} for place in range(len(edges))]
    witness = Witness(0.4, {}, edges, {"op": "and", "parts": parts}, {})
    return Answer(entity, entity, 0.4, False, witnesses=(witness,))


PATH = Reason("", 0.62, (fact("a", "s", "m"), fact("n", "t", "m"), fact("n", "u", "b")))
STEP = Reason("", 0.3, (fact("b", "v", "a"),))


@pytest.mark.parametrize("answer", "ab")
def test_a_reason_runs_between_the_ends_of_its_edge(answer):
    picture = Picture(draw_witness(answer_by(answer, guess("a", "r", "b", PATH, STEP))))
    assert picture.arrows() == [("a", "r", "b"), ("a", "s", "m"), ("n", "t", "m"), ("n", "u", "b")]
    assert picture.box_of("reason: r holds in 62% of such cases") == set("smtnu")
    lefts = [picture.at(word).x0 for word in "asmtnub"]
    assert lefts == sorted(lefts, reverse=answer == "a")


def test_as_many_reasons_as_asked_for_edges_that_count_for_the_answer():
    edges = guess("a", "r", "b", PATH, STEP), guess("a", "q", "b", PATH, negated=True)
    titles = ["reason: r holds in 62% of such cases", "reason: r holds in 30% of such cases"]
    for count in range(4):
        picture = Picture(draw_witness(answer_by("b", *edges), reasons=count))
        words = picture.words
        assert not picture.crossed()
        assert {word for word in words if "reason:" in word} == set(titles[:count])
        assert ("recorded path" in words) == bool(count)


@pytest.mark.parametrize("end", "ab")
def test_a_rule_with_a_constant_hangs_on_one_end(end):
    reason = Reason("", 0.5, (fact(end, "s", "m"),), "constant")
    picture = Picture(draw_witness(answer_by("b", guess("a", "r", "b", reason))))
    assert picture.arrows() == [("a", "r", "b"), (end, "s", "m")]
    assert picture.at("a").x1 < picture.at("m").x0 < picture.at("b").x0


def test_an_embedding_names_similar_entities():
    like = fact("c", "r", "b"), fact("a", "r", "d"), fact("e", "r", "b")
    reason = Reason("Only the embedding speaks for it.", None, like, "embedding")
    picture = Picture(draw_witness(answer_by("b", guess("a", "r", "b", reason))))
    assert "0.4000\nfrom embeddings\nas with c\nas with d" in picture.words and not picture.boxes


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_random_reasons_show_each_fact_as_it_is_recorded(seed, capfd):
    pick = random.Random(seed).choice

    def reason(head, tail):
        path = [head, *(pick("abcde") for _ in range(pick(range(4)))), tail]
        steps = [step[:: pick([1, -1])] for step in pairwise(path)]
        return Reason("", 0.5, tuple(fact(h, pick("st"), t) for h, t in steps))

    pairs = [(pick("abc"), pick("abc")) for _ in range(3)]
    edges = [guess(h, "r", t, reason(h, t), reason(h, t)) for h, t in pairs]
    facts = [*edges, *(f for edge in edges for why in edge.reasons for f in why.facts)]
    picture = Picture(draw_witness(answer_by("a", *edges), reasons=2))
    assert picture.arrows() == sorted((f.head, f.relation, f.tail) for f in facts)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("method", ["propagate", "exact", "var2vec"])
def test_real_witnesses_show_all_their_entities(method, countries):
    answer = countries.ask(GERMANY, method, explain=True)[0]
    shown = {word.split(" = ")[-1] for word in Picture(draw_witness(answer)).words}
    assert {name for edge in answer.witness.edges for name in (edge.head, edge.tail)} <= shown


def test_entities_with_one_label_stay_apart():
    facts = [("ship", "inspired", "book"), ("book", "adapted_as", "film")]
    kg = KnowledgeGraph.load(facts, labels=dict.fromkeys(("ship", "book", "film"), "Titanic"))
    model = qgraph.train(kg, dim=4, epochs=1)
    (answer,) = model.ask("?x : inspired(ship, ?y) and adapted_as(?y, ?x)", "exact", explain=True)
    written = answer.to_dict()
    assert written["binding_ids"] == {"?y": "book"}
    ends = [(edge["head_id"], edge["tail_id"]) for edge in written["witness"]]
    assert ends == [("ship", "book"), ("book", "film")]
    shown = [word for word in Picture(draw_witness(answer)).words if "Titanic" in word]
    assert sorted(shown) == ["?y = Titanic", "Titanic", "Titanic"]


def test_variables_among_their_fillers(countries):
    query = "?x : city_in(Cairo, ?a) and borders(?a, ?b) and speaks(?b, ?c) and speaks(?x, ?c)"
    picture = Picture(draw_variables(query, countries, named=12))
    assert {"?a", "?b", "?c", "Egypt", "Libya", "Arabic"} <= set(picture.words)
    assert "?x" not in picture.words


def test_a_variable_has_the_vector_of_its_message(countries):
    query = encode("?x : borders(Germany, ?c) and speaks(?c, ?x)", countries.vocabulary)
    ((node, vector),) = variable_vectors(query, countries, message="matrix").items()
    anchor = countries.predictor.entities[[countries.vocabulary.entities.find("Germany")]]
    message = countries.weights.messages["matrix"](
        countries.predictor, anchor, torch.tensor(query.relations[:1])
    )
    assert query.name(node) == "?c"
    torch.testing.assert_close(vector, message[0])


@pytest.mark.parametrize("joint", ["and not", "or"])
def test_fillers_come_from_the_part_that_holds_the_variable(joint, countries):
    query = f"?x : uses(?x, Euro) {joint} (city_in(Cairo, ?y) and borders(?y, ?x))"
    encoded = encode(query, countries.vocabulary)
    best = fillers(encoded, max(encoded.shape.variables), countries, 5)[0]
    assert countries.vocabulary.entities.label(best) == "Egypt"


def test_mistakes_are_named_and_leave_no_figure(countries):
    answer = countries.ask(GERMANY)[0]
    for message, call in {
        "not 2": lambda: draw_query([GERMANY, GERMANY], countries),
        "needs a vocabulary": lambda: draw_query(GERMANY),
        "no query": lambda: draw_batch([], countries),
        "explain=True": lambda: draw_witness(answer),
        "one answer": lambda: draw_witness(countries.ask(GERMANY)),
        "which must": lambda: draw_witness(countries.ask(GERMANY, explain=True)[0], which=1),
        "no variable": lambda: draw_variables("?x : borders(Spain, ?x)", countries),
        "var2vec cannot": lambda: draw_variables("?x : borders(?y, ?x)", countries),
    }.items():
        with pytest.raises(QueryError, match=message):
            call()
    with pytest.raises(QGraphError, match="needs a model"):
        draw_variables(GERMANY, countries.graph)
    with pytest.raises(QGraphError, match="reasons"):
        draw_witness(countries.ask(GERMANY, explain=True)[0], reasons=-1)
    assert not plt.get_fignums()


@pytest.mark.parametrize("module", ["matplotlib", "pygraphviz"])
def test_without_a_library_the_extra_is_named(module, kg, monkeypatch):
    text.matplotlib.cache_clear()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(QGraphError, match=r"\[viz\]"):
        draw_query("?x : r(a, ?x)", kg)
