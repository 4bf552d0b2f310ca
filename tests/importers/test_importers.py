"""Imported embeddings give the scores of their source, under the graph's ids."""

import argparse
import pickle
import random
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import kge

from qgraph import KnowledgeGraph, Model, ModelError, QGraphError, train
from qgraph.cli import main
from qgraph.importers import from_checkpoint, from_pyg, from_pykeen, tables

SIZE, KINDS = 20, 3
FACTS = [
    (f"e{i:02}", f"r{k}", f"e{(i + k * k + 1) % SIZE:02}") for i in range(SIZE) for k in range(3)
]
KG = KnowledgeGraph.load(FACTS).hold_out("valid", 6)
ENTITIES, RELATIONS = KG.vocabulary.entities.names, KG.vocabulary.relations.names
HEAD, KIND, TAIL = torch.cartesian_prod(*map(torch.arange, (SIZE, KINDS, SIZE))).T


@pytest.fixture
def unfitted(monkeypatch):
    """Skip the fitting where only the predictor is looked at."""
    monkeypatch.setattr(tables, "complete", lambda kg, predictor, _: argparse.Namespace(**locals()))
    monkeypatch.setattr(tables, "Model", argparse.Namespace(of=lambda parts: parts))


def scores(model):
    """Every triple's score from its head, and from its tail, less any margin."""
    predictor = model.predictor
    margin = getattr(predictor.scorer, "margin", 0)
    forward = predictor(HEAD, 2 * KIND).gather(1, TAIL[:, None])[:, 0]
    backward = predictor(TAIL, 2 * KIND + 1).gather(1, HEAD[:, None])[:, 0]
    return forward - margin, backward - margin


def close(found, expected):
    assert_close(found, expected.detach(), atol=2e-3, rtol=1e-4)


def shuffled(names):
    """Ids in another order than the graph's, with a name that the graph lacks."""
    return {name: i for i, name in enumerate([*names[1:], "extra", names[0]])}


def rows(ids, names):
    return torch.tensor([ids[name] for name in names])


def pykeen_model(name, inverse=False, through="train", **options):
    pytest.importorskip("pykeen")
    from pykeen import models
    from pykeen.triples import TriplesFactory

    facts = [
        (ENTITIES[h], RELATIONS[r // 2], ENTITIES[t]) for h, r, t in KG.facts(through).tolist()
    ]
    triples = TriplesFactory.from_labeled_triples(
        np.array(facts),
        create_inverse_triples=inverse,
        entity_to_id=shuffled(ENTITIES),
        relation_to_id=shuffled(RELATIONS),
    )
    kind = getattr(models, name)
    return kind(triples_factory=triples, embedding_dim=6, random_seed=0, **options), triples


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in ("ComplEx", "DistMult", "TransE", "RotatE", "QuatE")]
    + [("TransE", {"scoring_fct_norm": 2})],
)
@pytest.mark.slow
def test_pykeen_scores(name, options, inverse, unfitted):
    source, triples = pykeen_model(name, inverse, **options)
    forward, backward = scores(from_pykeen(source, KG, triples, device="cpu"))
    assert source.training
    nodes, edges = rows(triples.entity_to_id, ENTITIES), rows(triples.relation_to_id, RELATIONS)
    head, kind, tail = nodes[HEAD], edges[KIND], nodes[TAIL]
    close(forward, source.predict_t(torch.stack([head, kind], 1)).gather(1, tail[:, None])[:, 0])
    close(backward, source.predict_h(torch.stack([kind, tail], 1)).gather(1, head[:, None])[:, 0])


def test_pykeen_refusals():
    source, triples = pykeen_model("DistMult")
    with pytest.raises(ModelError, match="TriplesFactory"):
        from_pykeen(source, KG)
    with pytest.raises(ModelError, match="lacks 1 of the graph's 21 entity names, such as 'new'"):
        from_pykeen(source, [*FACTS, ("new", "r0", "e00")], triples)
    with pytest.raises(ModelError, match="cannot import TransH"):
        from_pykeen(pykeen_model("TransH")[0], KG, triples)
    with pytest.raises(ModelError, match="trained on 6 of the graph's 6 valid facts"):
        from_pykeen(source, KG, pykeen_model("DistMult", through="valid")[1])


@pytest.mark.parametrize(
    ("name", "options"),
    [("ComplEx", {}), ("DistMult", {}), ("TransE", {}), ("TransE", {"p_norm": 2}), ("RotatE", {})],
)
def test_pyg_scores(name, options, unfitted):
    torch.manual_seed(0)
    source = getattr(kge, name)(SIZE + 1, KINDS + 1, 6, **options)
    nodes, edges = shuffled(ENTITIES), shuffled(RELATIONS)
    model = from_pyg(source, KG, entities=list(nodes), relations=edges, check=False, device="cpu")
    nodes, edges = rows(nodes, ENTITIES), rows(edges, RELATIONS)
    expected = source(nodes[HEAD], edges[KIND], nodes[TAIL]) - (name == "RotatE") * 1.0
    for found in scores(model):
        close(found, expected)


def test_pyg_numbers_survive_a_node_without_facts(unfitted):
    data = Data(
        edge_index=torch.tensor([[0, 2], [2, 3]]), edge_type=torch.tensor([0, 0]), num_nodes=5
    )
    source = kge.DistMult(5, 1, 4)
    model = from_pyg(source, data, check=False, device="cpu")
    kept = [int(name) for name in model.kg.vocabulary.entities.names]
    assert kept == [0, 2, 3]
    close(model.predictor.entities, source.node_emb.weight[kept])


def test_pyg_refusals():
    class Doubled(kge.DistMult):
        def forward(self, *ids):
            return 2 * super().forward(*ids)

    torch.manual_seed(0)
    for source, options, message in [
        (Doubled(SIZE, KINDS, 4), {}, "cannot import Doubled"),
        (kge.DistMult(SIZE + 1, KINDS, 4), {}, "21 entity vectors but the graph has 20"),
        (kge.DistMult(SIZE, 6, 4), {}, "6 relation vectors but the graph has 3"),
        (kge.DistMult(SIZE, KINDS, 4), {"relations": ["r0", "r1", "r1"]}, "ids 0 to 2, one each"),
        (kge.DistMult(SIZE, KINDS, 4), {}, "untrained, or their ids"),
    ]:
        with pytest.raises(ModelError, match=message):
            from_pyg(source, KG, **options)


@cache
def embeddings():
    """Complex entities, relations and inverses that fit the facts, as steps round a circle."""

    def waves(steps, length):
        return length * torch.exp(2j * torch.pi * steps[:, None] * torch.arange(1, 6) / SIZE)

    steps = torch.arange(KINDS) ** 2 + 1
    return waves(torch.arange(SIZE), 1), waves(steps, 2), waves(-steps, 3)


class Touch:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def write(folder, layout, order=slice(None), doubled=False, **options):
    nodes, forward, backward = embeddings()
    edges = torch.stack([forward, backward], 0 if layout == "kbc" else 1).flatten(0, 1)
    edges = torch.cat([edges, edges.conj()]) if doubled else edges
    module = torch.nn.Module()
    module.embeddings = torch.nn.ModuleList(
        torch.nn.Embedding.from_pretrained(torch.cat([table.real, table.imag], 1))
        for table in (nodes[order], edges)
    )
    state = module.state_dict()
    if layout == "cqd":
        others = [Touch(folder / "ran"), argparse.Namespace(rank=5), defaultdict(list, a=[{1}])]
        others += [torch.optim.Adagrad(module.parameters()), module, np.arange(3), torch.arange(3)]
        state = {"others": others, "model_state_dict": state}
    torch.save(state, folder / "checkpoint", **options)
    return folder / "checkpoint"


def assert_complex_scores(model):
    nodes, forward, backward = embeddings()
    found = scores(model)
    close(found[0], (nodes[HEAD] * forward[KIND] * nodes[TAIL].conj()).sum(1).real)
    close(found[1], (nodes[TAIL] * backward[KIND] * nodes[HEAD].conj()).sum(1).real)


@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]
)
@pytest.mark.parametrize("layout", ["kbc", "cqd", "qto"])
def test_checkpoint_scores(tmp_path, layout, options, unfitted):
    path = write(tmp_path, layout, **options)
    assert_complex_scores(from_checkpoint(path, KG, layout, device="cpu"))
    assert not (tmp_path / "ran").exists()


def test_reciprocals_of_inverses_are_dropped(tmp_path, unfitted):
    path = write(tmp_path, "cqd", doubled=True)
    assert_complex_scores(from_checkpoint(path, KG, "cqd", device="cpu"))


def test_other_ids_are_refused_until_they_are_named(tmp_path, unfitted):
    order = random.Random(0).sample(range(SIZE), SIZE)
    path, names = write(tmp_path, "kbc", order), tmp_path / "ent_id"
    with pytest.raises(ModelError, match="their ids are not the graph's"):
        from_checkpoint(path, KG, "kbc")
    names.write_text("".join(f"{ENTITIES[entity]}\t{row}\n" for row, entity in enumerate(order)))
    assert_complex_scores(from_checkpoint(path, KG, "kbc", entities=names, device="cpu"))


@pytest.mark.parametrize(("written", "claimed"), [("kbc", "qto"), ("qto", "kbc")])
def test_the_wrong_layout_is_noticed(tmp_path, written, claimed):
    with pytest.raises(ModelError, match=f"seems to have the layout .*{written}"):
        from_checkpoint(write(tmp_path, written), KG, claimed)


def save_tables(path, nodes, edges, **others):
    state = {"embeddings.0.weight": nodes, "embeddings.1.weight": edges}
    torch.save({**others, "model_state_dict": state}, path)
    return path


def real(table):
    return torch.cat([table.real, table.imag], 1)


@pytest.mark.parametrize("dim", [5, 6])
@pytest.mark.parametrize(
    ("saved", "options"), [({"factorizer_name": "DistMult"}, {}), ({}, {"scorer": "distmult"})]
)
def test_distmult_scores(tmp_path, dim, saved, options, unfitted):
    nodes, edges = torch.randn(SIZE + 2 * KINDS, dim).split([SIZE, 2 * KINDS])
    path = save_tables(tmp_path / "checkpoint", nodes, edges, **saved)
    model = from_checkpoint(path, KG, "cqd", check=False, device="cpu", **options)
    for side, found in enumerate(scores(model)):
        close(found, (nodes[HEAD] * edges[2 * KIND + side] * nodes[TAIL]).sum(1))


@pytest.mark.parametrize("scorer", ["complex", "distmult"])
@pytest.mark.slow
def test_the_facts_tell_a_scorer_that_is_not_named(tmp_path, scorer, unfitted):
    kg = KnowledgeGraph.load("countries")
    source = train(kg, scorer=scorer, dim=16, epochs=3, negatives=100, device="cpu").predictor
    path = save_tables(tmp_path / "checkpoint", source.entities.data, source.relations.data)
    assert type(from_checkpoint(path, kg, "qto").predictor.scorer) is type(source.scorer)


def test_other_factorizers_are_refused(tmp_path):
    path, table = tmp_path / "checkpoint", torch.ones(SIZE, 4)
    with pytest.raises(ModelError, match="factorizer 'TransE'"):
        from_checkpoint(save_tables(path, table, table[:6], factorizer_name="TransE"), KG, "cqd")
    save_tables(path, table, table[:6], factorizer_name="DistMult")
    with pytest.raises(ModelError, match="holds DistMult, not complex"):
        from_checkpoint(path, KG, "cqd", scorer="complex")
    torch.save({"factorizer_name": "CP", "model_state_dict": {"lhs.weight": table}}, path)
    with pytest.raises(ModelError, match="factorizer 'CP'"):
        from_checkpoint(path, KG, "cqd")
    torch.save({f"embeddings.{i}.weight": table for i in range(3)}, path)
    with pytest.raises(ModelError, match="a third table"):
        from_checkpoint(path, KG, "qto")


def test_kbc_lists_names_that_training_never_saw(tmp_path, unfitted):
    """One has an untrained row among the others, and the last ones have no row at all."""
    nodes, forward, backward = map(real, embeddings())
    nodes = torch.cat([torch.zeros_like(nodes[:1]), nodes])
    path = save_tables(tmp_path / "checkpoint", nodes, torch.cat([forward, backward]))
    files = {"entities": tmp_path / "ent_id", "relations": tmp_path / "rel_id"}
    for file, names in zip(files.values(), (["a", *ENTITIES], RELATIONS), strict=True):
        file.write_text("".join(f"{name}\t{i}\n" for i, name in enumerate([*names, "z"])))
    assert_complex_scores(from_checkpoint(path, KG, "kbc", device="cpu", **files))
    with pytest.raises(ModelError, match="lacks 1 of the graph's 21 entity names, such as 'z'"):
        from_checkpoint(path, [*FACTS, ("z", "r0", "e00")], "kbc", **files)


@pytest.mark.parametrize("form", ["by name", "by id", "text", "doubled", "with one more"])
@pytest.mark.parametrize("spelling", [("{}", "{}_reverse"), ("+{}", "-{}")])
def test_inverses_are_found_by_name_in_any_order(tmp_path, form, spelling, unfitted):
    nodes, *halves = map(real, embeddings())
    names = [side.format(name) for side in spelling for name in RELATIONS]
    edges = list(zip(names, torch.cat(halves), strict=True))
    edges += [("extra", nodes[0])] * (form == "with one more")
    files, rows = {}, []
    for kind, named in (("entities", zip(ENTITIES, nodes, strict=True)), ("relations", edges)):
        named = list(named)
        random.Random(0).shuffle(named)
        ids = {name: i for i, (name, _) in enumerate(named)}
        rows.append(torch.stack([vector for _, vector in named]))
        files[kind] = tmp_path / (kind if form == "text" else f"{kind}.pickle")
        if form == "text":
            files[kind].write_text("".join(f"{name}\t{i}\n" for name, i in ids.items()))
        else:
            files[kind].write_bytes(pickle.dumps(dict(enumerate(ids)) if form == "by id" else ids))
    edges = torch.cat([rows[1], -rows[1]]) if form == "doubled" else rows[1]
    path = save_tables(tmp_path / "checkpoint", rows[0], edges, factorizer_name="ComplEx")
    assert_complex_scores(from_checkpoint(path, KG, "cqd", device="cpu", **files))
    with pytest.raises(ModelError, match="lacks 1 of the graph's 4 relation names"):
        from_checkpoint(path, [*FACTS, ("e00", "new", "e01")], "cqd", **files)


def test_ids_without_names_leave_the_order_as_it_is(tmp_path, unfitted):
    ids = {"entities": {i: i for i in range(SIZE)}, "relations": {i: i for i in range(2 * KINDS)}}
    assert_complex_scores(from_checkpoint(write(tmp_path, "cqd"), KG, "cqd", device="cpu", **ids))


def test_bad_id_files(tmp_path):
    path, ids = write(tmp_path, "qto"), tmp_path / "ent_id.pickle"
    for content, message in [
        ({"e00": Touch(tmp_path / "ran")}, "unsafe"),
        (["e00"], "should hold a dict"),
        ({"e00": 0.5}, "not integers"),
        ({"e00": 0, "e01": 2}, "ids 0 to 1, one each"),
        ({"e00": 0}, "20 entity vectors, but 1 entity names"),
        ({}, "20 entity vectors, but 0 entity names"),
    ]:
        ids.write_bytes(pickle.dumps(content))
        with pytest.raises(ModelError, match=message):
            from_checkpoint(path, KG, "qto", entities=ids)
    assert not (tmp_path / "ran").exists()


def test_the_command_replaces_a_model_only_when_told(tmp_path, model, capsys):
    def status(*options):
        with pytest.raises(SystemExit) as stop:
            main(["import", str(write(tmp_path, "qto")), "--layout=qto", *paths, *options])
        return stop.value.code or 0

    data, out = tmp_path / "facts.tsv", tmp_path / "model"
    paths = [f"--data={data}", f"--out={out}"]
    data.write_text("".join("\t".join(fact) + "\n" for fact in FACTS))
    model.save(out)
    assert status() == 1 and "--overwrite" in capsys.readouterr().err
    assert "imported" not in Model.load(out).settings
    assert status("--overwrite") == 0
    assert_complex_scores(Model.load(out, "cpu"))


def test_bad_checkpoints(tmp_path):
    path = tmp_path / "checkpoint"
    with pytest.raises(ModelError, match="cannot read"):
        from_checkpoint(path, KG, "kbc")
    with pytest.raises(QGraphError, match="choose from kbc, cqd, qto"):
        from_checkpoint(path, KG, "other")
    for nodes, message in [
        (torch.ones(SIZE, 6), r"shapes \[20, 6\] and \[6, 4\]"),
        (torch.ones(7, 4), "7 entity vectors but the graph has 20"),
        (torch.full((SIZE, 4), torch.nan), "NaN"),
        (torch.ones(SIZE), "not a matrix"),
        ("text", "not a dense tensor"),
    ]:
        torch.save({"embeddings.0.weight": nodes, "embeddings.1.weight": torch.ones(6, 4)}, path)
        with pytest.raises(ModelError, match=message):
            from_checkpoint(path, KG, "kbc")
    torch.save({"lhs.weight": torch.ones(2, 2)}, path)
    with pytest.raises(ModelError, match="no embeddings.0.weight.*'lhs.weight'"):
        from_checkpoint(path, KG, "kbc")
    for zipped in (True, False):
        content = write(tmp_path, "kbc", _use_new_zipfile_serialization=zipped).read_bytes()
        for size in range(0, len(content), 97):
            path.write_bytes(content[:size])
            with pytest.raises(ModelError):
                from_checkpoint(path, KG, "kbc")


@pytest.mark.parametrize("source", ["checkpoint", "pykeen", "pyg"])
@pytest.mark.slow
def test_an_imported_model_saves_loads_and_asks(tmp_path, source):
    if source == "checkpoint":
        model = from_checkpoint(write(tmp_path, "qto"), KG, "qto", device="cpu")
    elif source == "pyg":
        model = from_pyg(kge.RotatE(SIZE, KINDS, 4), KG, check=False, device="cpu")
    else:
        trained, triples = pykeen_model("TransE")
        model = from_pykeen(argparse.Namespace(model=trained, training=triples), KG, device="cpu")
    model.save(tmp_path / "model")
    loaded, query = Model.load(tmp_path / "model", "cpu"), "?x : r0(e00, ?y) and r1(?y, ?x)"
    assert_close(scores(loaded), scores(model))
    for method in ("propagate", "var2vec", "cqd-beam"):
        assert_close(loaded.score([query], method), model.score([query], method))
        assert [answer.id for answer in loaded.ask(query, method) if answer.known] == ["e03"]


def test_no_training_fact_is_held_out(tmp_path, caplog):
    kg = replace(KG, valid=KG.valid[:0])
    model = from_checkpoint(write(tmp_path, "kbc"), kg, "kbc")
    assert torch.equal(model.graph.train, kg.train) and not len(model.graph.valid)
    assert "no valid split" in caplog.text
    head, relation, tail = KG.valid[0].tolist()
    best = model.ask(f"?x : {RELATIONS[relation // 2]}({ENTITIES[head]}, ?x)")[0]
    assert (best.id, best.known) == (ENTITIES[tail], False)
