"""The compiled loops' threads and stored code, and the cache of rows."""

import os
import random
import subprocess
import sys

import pytest
import torch
from reference import random_graph

from qgraph import Model, ModelError, QGraphError
from qgraph.cache import RowCache
from qgraph.evidence.facts import Facts
from qgraph.evidence.paths import Paths
from qgraph.evidence.source import Given
from qgraph.io import storage
from qgraph.kg.index import with_inverses


def test_threads_change_no_rule_and_no_feature(monkeypatch):
    facts, keys, found = Facts(random_graph(0, 60, 3, 400).index()), torch.arange(360), []
    for threads in (1, 4):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        rules = Paths.fit(Given(None, facts))
        found.append(
            [*rules.buffers(), *rules.pairs(Given(None, facts), keys % 60, keys // 60)[:3]]
        )
    assert len(found[0][3]) > 1000 and all(map(torch.equal, *found, strict=True))


@pytest.mark.slow
def test_stored_code_is_dropped_when_a_kernel_that_it_calls_changes(tmp_path):
    header = "from qgraph.compiled import kernel\n"
    outer = "from inner import one\n@kernel\ndef two(): return 2 * one()\nprint(two())"
    (tmp_path / "outer.py").write_text(header + outer)
    for value in (1, 50):
        (tmp_path / "inner.py").write_text(f"{header}@kernel\ndef one(): return {value}")
        done = subprocess.run([sys.executable, tmp_path / "outer.py"], capture_output=True)
        assert int(done.stdout) == 2 * value
    assert list(tmp_path.rglob("outer.two*.nbi"))


@pytest.mark.slow
def test_stored_code_that_is_damaged_is_compiled_again(tmp_path):
    script, marker = tmp_path / "stored.py", 0x1122334455667788
    script.write_text(
        f"from qgraph.compiled import kernel\n@kernel\ndef number(): return {marker}\n"
        "print(number(), len(number.stats.cache_hits))"
    )

    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, script], capture_output=True, env=environment)
        assert done.returncode == 0, done.stderr
        return [int(word) for word in done.stdout.split()]

    assert run() == [marker, 0]
    for suffix, damage in [
        ("nbi", lambda content: content[: len(content) // 2]),
        ("nbc", lambda content: content[: len(content) // 2]),
        ("nbc", lambda content: content.replace(marker.to_bytes(8, "little"), bytes(8))),
    ]:
        (path,) = tmp_path.rglob(f"*.{suffix}")
        path.write_bytes(damage(path.read_bytes()))
        assert run() == [marker, 0]
    assert run() == [marker, 1]


@pytest.mark.slow
def test_answers_are_the_same_where_numba_is_switched_off(countries, tmp_path):
    """The user's own functions stay uncompiled, and ours compile although none is stored."""
    countries.save(tmp_path / "model")
    query = "?x : borders(Peru, ?x)"
    code = (
        "import numba, qgraph, sys\n"
        "print(qgraph.Model.load(sys.argv[1], 'cpu').ask(sys.argv[2]))\n"
        "assert numba.njit(own := lambda: 0) is own"
    )
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", code, tmp_path / "model", query]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout) == (0, f"{countries.ask(query)}\n"), done.stderr


@pytest.mark.parametrize("seed", range(3))
def test_the_adjacency_has_every_edge(seed):
    kg = random_graph(seed, 25, 4, 40)  # some entities have no fact
    graph, edges = Facts(kg.index()).adjacency, with_inverses(kg.train).tolist()
    listed = [
        [head, graph.role[pair], graph.tails[edge], graph.in_degree[edge]]
        for head in range(25)
        for pair in range(*graph.first[head : head + 2])
        for edge in range(graph.start[pair], graph.start[pair] + graph.size[pair])
    ]
    assert listed == sorted([*e, sum(e[1:] == other[1:] for other in edges)] for e in edges)


@pytest.mark.parametrize("relations", [1, 40, 256, 257, 1500])
def test_each_entitys_edges_of_each_relation_are_found(relations):
    kg, keys = random_graph(0, 9, relations, 60 + relations), torch.arange(18 * relations)
    expected = (with_inverses(kg.train) @ torch.tensor([1, 9, 0])).bincount(minlength=len(keys))
    assert Given(None, Facts(kg.index())).edges(keys % 9, keys // 9).tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["roles", "popularity", "links", "paths"])
@pytest.mark.parametrize(("head", "relation"), [(-1, 0), (908, 0), (0, -1), (0, 12)])
def test_no_id_reaches_a_kernel_unchecked(countries, name, head, relation):
    source, given = (
        countries.weights.calibrator.sources[name],
        Given(None, countries.snapshot.facts),
    )
    with pytest.raises(ModelError, match="do not fit"):
        call = source.pairs if source.pair_features else source.entities
        call(given, torch.tensor([head]), torch.tensor([relation]))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("calibrator.sources.paths.bodies", lambda x: x * 1000),
        ("calibrator.sources.paths.relation", lambda x: x + 1000),
        ("calibrator.sources.roles.counts", lambda x: x[:1]),
        ("train", lambda x: x * torch.tensor([1, 1, 1000], dtype=x.dtype)),
    ],
)
def test_nor_does_one_from_a_forged_model(countries, tmp_path, name, change):
    countries.save(tmp_path)
    manifest, tensors = storage.load(tmp_path)
    storage.save(tmp_path, manifest, tensors | {name: change(tensors[name])})
    with pytest.raises(QGraphError):
        Model.load(tmp_path, "cpu").ask("?x : borders(Peru, ?x)")


@pytest.mark.parametrize("capacity", [1, 5, 16])
def test_the_cache_gives_each_keys_row_and_keeps_recent_ones(capacity):
    rng = random.Random(capacity)
    cache = RowCache(
        lambda keys, out: out.copy_(keys[:, None]), torch.empty(0), 2**10, capacity / 256
    )
    for _ in range(300):
        keys = torch.tensor(rng.choices(range(3 * capacity), k=rng.randint(1, capacity)))
        with cache.fetch(keys) as (table, slots):
            assert table is cache.rows and table[slots, -1].tolist() == keys.tolist()
    for key in range(100, 200):
        cache.gather(torch.tensor([key]), torch.empty(1, 2**10))
    before = cache.computed
    cache.gather(torch.arange(200 - capacity, 200), torch.empty(capacity, 2**10))
    assert cache.computed == before and len(cache.rows) == capacity
