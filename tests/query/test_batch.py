"""The batch as PyG users meet it: pointers, answers, their own attributes, loaders, transforms."""

import copy
import pickle

import numpy as np
import pytest
import torch
from reference import admissible_query, any_query, queries
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.loader import DataListLoader, DataLoader
from torch_geometric.nn import GCNConv

from qgraph import QueryBatch, QueryError
from qgraph.kg.sets import Sets
from qgraph.query.batch import QueryData, to_groups, unbatch
from qgraph.query.shape import EdgeKind, NodeKind, Op, encode
from qgraph.transforms import TowardsAnswer

FORMULAS = queries(any_query, 25) + queries(admissible_query, 15)
ANSWERS = [list(range(i % 4, i % 7)) for i in range(len(FORMULAS))]


@pytest.fixture
def batch():
    row, entity = torch.tensor([(i, e) for i, some in enumerate(ANSWERS) for e in some]).T
    return QueryBatch.from_groups(to_groups(FORMULAS), 0, Sets.of(row, entity, len(ANSWERS), 7))


def check(batch, ids):
    """Compare a batch with the queries at ``ids``, shifted here one by one."""
    assert isinstance(batch, QueryBatch) and len(batch) == batch.num_graphs == len(ids)
    wanted = {key: [] for key in ("node_scope", "edge_op", "op_parent", "edge_negated", "batch")}
    heads = []
    for place, i in enumerate(ids):
        shape, ops, nodes = (
            encode(FORMULAS[i]).shape,
            *map(len, (wanted["op_parent"], wanted["batch"])),
        )
        for key in ("node_scope", "edge_op", "op_parent"):
            wanted[key] += [op + ops if op >= 0 else -1 for op in getattr(shape, key)]
        for op in shape.edge_op:
            negations = 0
            while op >= 0:
                negations, op = negations + (shape.op_kind[op] == Op.NOT), shape.op_parent[op]
            wanted["edge_negated"].append(negations % 2 == 1)
        wanted["batch"] += [place] * len(shape.node_kind)
        heads += [head + nodes for head in shape.head]
    assert {key: batch[key].tolist() for key in wanted} == wanted
    assert batch.edge_index[0].tolist() == heads
    assert (batch.node_kind[batch.ptr[:-1]] == NodeKind.ANSWER).all()
    assert [y.tolist() for y in batch.y.split(batch.num_answers.tolist())] == [
        ANSWERS[i] for i in ids
    ]
    assert [query.y.tolist() for query in batch] == [ANSWERS[i] for i in ids]
    assert unbatch(batch) == unbatch(list(batch)) == [encode(FORMULAS[i]) for i in ids]


def test_every_way_to_a_batch_shifts_the_pointers(batch):
    everything, some = list(range(40)), [39, 2, 2, 17]
    check(batch, everything)
    check(pickle.loads(pickle.dumps(batch)), everything)
    check(copy.deepcopy(batch).to("cpu"), everything)
    check(batch.select([-1, 2, 2, 17]), some)
    check(batch.select(torch.arange(40) % 9 == 1), everything[1::9])
    check(batch.select(slice(30, None)).select([1]), [31])
    check(Batch.from_data_list(batch[some]), some)
    check(QueryBatch.from_queries(batch[some]), some)
    check(Batch.from_data_list([batch.select(some), batch]), some + everything)
    assert batch[-1].op_parent.tolist() == list(encode(FORMULAS[-1]).shape.op_parent)
    assert len(batch.select([])) == 0
    with pytest.raises(QueryError, match="outside the batch of 40"):
        batch.select([40])


@pytest.mark.parametrize(
    ("wrap", "workers"),
    [(lambda b: b, 0), (lambda b: b, 1), (list, 0), (list, 1)]
    + [(lambda b: Subset(b, range(40)), 0), (lambda b: ConcatDataset([b]), 0)],
)
@pytest.mark.slow
def test_pygs_loader_gives_each_query_once_with_what_was_set_on_it(batch, wrap, workers):
    batch.number, batch.text = torch.arange(40), [f"q{i}" for i in range(40)]
    batch.x, batch.edge_weight = batch.entity[:, None] * 2.0, batch.edge_type + 0.5
    batch.back_index, batch.secret = batch.edge_index.flip(0), torch.zeros(40)
    options = {"follow_batch": ["y"], "exclude_keys": ["secret"], "num_workers": workers}
    options["timeout"] = 30 * workers
    seen = []
    for part in DataLoader(wrap(batch), batch_size=13, shuffle=True, **options):
        ids = part.number.tolist()
        check(part, ids)
        assert part.text == [f"q{i}" for i in ids] and part[0].text == f"q{ids[0]}"
        assert torch.equal(part.x[:, 0], part.entity * 2.0)
        assert torch.equal(part.edge_weight, part.edge_type + 0.5)
        assert torch.equal(part.back_index, part.edge_index.flip(0))
        assert torch.equal(part.y_batch, torch.repeat_interleave(part.num_answers))
        assert "secret" not in part
        seen += ids
    assert sorted(seen) == list(range(40)) != seen


@pytest.mark.filterwarnings("error:Weights only load failed")
def test_pygs_dataset_saves_and_loads_queries(batch, tmp_path):
    InMemoryDataset.save(list(batch), str(tmp_path / "queries.pt"))
    dataset = InMemoryDataset()
    dataset.load(str(tmp_path / "queries.pt"))
    check(next(iter(DataLoader(dataset[5:], batch_size=9))), range(5, 14))


def test_a_loader_that_selects_makes_no_graph_for_each_query(batch, monkeypatch):
    monkeypatch.setattr("qgraph.query.batch._examples", None)
    loader = torch.utils.data.DataLoader(range(40), batch_size=32, collate_fn=batch.select)
    assert [len(part) for part in loader] == [32, 8]


@pytest.mark.parametrize("start", [None, "spawn"])
@pytest.mark.slow
def test_a_list_loader_gives_lists_of_queries(batch, start):
    workers = {"num_workers": 1, "multiprocessing_context": start} if start else {}
    first, second = DataListLoader(batch, batch_size=32, **workers)
    assert [type(query) for query in first] == [QueryData] * 32
    check(Batch.from_data_list(second), range(32, 40))


def test_what_pyg_has_collated_is_a_whole_batch(batch):
    part = next(iter(DataLoader(batch, batch_size=9)))
    part.number = torch.arange(9)
    check(part.select([7, 1]), [7, 1])
    check(pickle.loads(pickle.dumps(part)), range(9))
    assert part[4].number == 4 and part.select([7, 1]).number.tolist() == [7, 1]
    assert torch.equal(part.to_dict()["op_parent"], batch.select(slice(9)).op_parent)
    assert not isinstance(part[4], QueryBatch)


class Depths(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv = torch.nn.Embedding(3, 4), GCNConv(4, 4, normalize=False)

    def forward(self, batch):
        x = self.conv(self.table(batch.node_kind), batch.edge_index)
        return x[batch.ptr[:-1]] * (batch.op_parent < 0).sum() + batch.num_graphs


@pytest.mark.slow
def test_a_users_network_compiles_as_one_graph(batch):
    network = Depths()
    compiled = torch.compile(network, backend="aot_eager", fullgraph=True, dynamic=True)
    for part in (batch, batch.select([3, 1]), *DataLoader(batch, batch_size=25)):
        torch.testing.assert_close(compiled(part), network(part))


def test_attributes_of_any_kind_survive(batch):
    graphs = list(batch)
    for i, graph in enumerate(graphs):
        graph.negatives, graph.notes = torch.arange(i % 3), {"twice": torch.tensor([2 * i])}
    joined = QueryBatch.from_queries(graphs)
    part = next(iter(DataLoader(joined, batch_size=6)))
    assert (part[5].negatives.tolist(), part[5].notes["twice"].tolist()) == ([0, 1], [10])
    del joined.notes
    joined.source, joined.rank = "mine", np.arange(40)
    joined.node_name = [str(entity) for entity in joined.entity.tolist()]
    part = next(iter(DataLoader(joined, batch_size=6)))
    assert (joined.select([2]).source, part[5].source, part[5].rank) == ("mine", "mine", 5)
    assert part[5].negatives.tolist() == [0, 1]
    assert part[5].node_name == [str(entity) for entity in part[5].entity.tolist()]


class Mine(QueryData):
    def __inc__(self, key, value, *args):
        return len(self.edge_type) if key == "best_edge" else super().__inc__(key, value, *args)


def test_a_subclass_keeps_its_own_increments(batch):
    joined = Batch.from_data_list([Mine(**q.to_dict(), best_edge=torch.tensor([0])) for q in batch])
    part = list(DataLoader(joined, batch_size=20))[1]
    check(part, range(20, 40))
    assert torch.equal(part.best_edge, part.sizes[:, 1].cumsum(0) - part.sizes[:, 1])
    assert type(part[3]) is Mine and part[3].best_edge == 0


def test_plain_graphs_with_the_same_tensors_are_queries(batch):
    plain = [Data(**query.to_dict()) for query in batch]
    check(QueryBatch.from_queries(Batch.from_data_list(plain)), range(40))
    assert unbatch(Batch.from_data_list(plain)) == unbatch(batch)
    assert "y" not in QueryBatch.from_queries([batch[0], FORMULAS[1]])
    with pytest.raises(QueryError, match="not a query"):
        to_groups(Data(x=torch.ones(2)))


@pytest.mark.slow
def test_turning_keeps_the_meaning_and_orders_the_nodes(model):
    batch = QueryBatch.from_queries(queries(any_query, 150, 8) + queries(admissible_query, 50, 8))
    written = batch.clone()
    turned = TowardsAnswer()(batch)
    assert "node_level" not in batch and torch.equal(batch.edge_index, written.edge_index)
    assert not torch.equal(turned.edge_index, batch.edge_index)
    assert torch.equal(model.score(turned, "exact"), model.score(batch, "exact"))
    source, target = turned.edge_index
    atom = (turned.edge_kind != EdgeKind.DIFFERENT) & (source != target)
    source, target, level = source[atom], target[atom], turned.node_level
    longest = torch.zeros_like(level).scatter_reduce(0, target, level[source] + 1, "amax")
    assert torch.equal(level, longest)
    assert (turned.node_kind[source] != NodeKind.ANSWER).all()
    again = TowardsAnswer()(turned)
    one_by_one = Batch.from_data_list([TowardsAnswer()(query) for query in batch])
    assert torch.equal(TowardsAnswer()(batch[3:9]).edge_type, turned.select(range(3, 9)).edge_type)
    for key in ("edge_index", "edge_type", "node_level"):
        assert torch.equal(again[key], turned[key]) and torch.equal(one_by_one[key], turned[key])
        assert torch.equal(turned[7][key], one_by_one[7][key])
