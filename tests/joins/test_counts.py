"""Counts whose result is a variable, and the distribution behind a count's score."""

import itertools

import numpy as np
import pytest

import qgraph
from qgraph.joins.chances import distributions
from qgraph.limits import Deadline, Runaway

EATS, FEARS = "count(?a : eats(?x, ?a)) = ?n", "count(?b : fears(?x, ?b)) = ?m"


@pytest.fixture(scope="module")
def animals():
    facts = "otter eats trout, otter eats eel, eel eats trout, eel fears otter, trout fears eel"
    rows = [fact.split() for fact in facts.split(", ")]
    return qgraph.train(rows, dim=4, epochs=1, progress=False, device="cpu")


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([EATS, "?n >= 2"], ["otter, 2"]),
        ([EATS, "not ?n < 1"], ["eel, 1", "otter, 2"]),
        ([EATS, "(?n = 0 or ?n = 2)"], ["otter, 2", "trout, 0"]),
        ([EATS, FEARS, "?n < ?m"], ["trout, 0"]),
        ([EATS, "not count(?b : fears(?x, ?b)) = ?n"], ["otter, 2", "trout, 0"]),
    ],
)
def test_the_order_of_the_conjuncts_does_not_matter(animals, parts, expected):
    for order, method in itertools.product(itertools.permutations(parts), ["exact", "propagate"]):
        answers = animals.ask("?x, ?n : " + " and ".join(order), method)
        assert sorted(answer.entity for answer in answers if answer.known) == expected, order


@pytest.mark.parametrize("most", [1, 3, 50])
def test_distributions_are_those_of_a_convolution(most):
    rng = np.random.default_rng(most)
    group, chances = rng.geometric(0.3, 60), rng.random(60)
    found = [zip(*some, strict=True) for some in distributions(group, chances, most)]
    found = dict(itertools.chain(*found))
    assert found.keys() == set(group)
    for number, shares in found.items():
        expected = np.ones(1)
        for chance in chances[group == number]:
            expected = np.convolve(expected, [1 - chance, chance])
        expected = np.bincount(np.arange(len(expected)).clip(max=most), expected, len(shares))
        np.testing.assert_allclose(shares, expected, atol=1e-12)


def test_one_large_group_does_not_widen_the_others_and_the_timeout_holds():
    group = np.append(np.zeros(500, int), np.arange(1, 1000))
    arguments = group, np.full(len(group), 0.1), 300
    assert sum(shares.size for _, shares in distributions(*arguments)) == 2 * 999 + 301
    with pytest.raises(Runaway), Deadline(1e-9):
        list(distributions(*arguments))
