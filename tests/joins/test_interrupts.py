"""Ctrl-C in the middle of a join that would take hours."""

import signal
import threading
from contextlib import contextmanager

import pytest

import qgraph
from qgraph import cli
from qgraph.joins import sql

SIZE = 60
CLIQUE = "?a : " + " and ".join(
    f"known r(?{u}, ?{v})" for at, u in enumerate("abcdef") for v in "abcdef"[at + 1 :]
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dense():
    facts = [(f"e{i}", "r", f"e{j}") for i in range(SIZE) for j in range(SIZE) if i != j]
    return qgraph.train(facts, dim=4, epochs=1, progress=False, device="cpu")


@contextmanager
def ctrl_c(handler=signal.default_int_handler):
    """The signal comes once DuckDB has been at work for a moment."""
    timer, write = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]), sql._Writer.text

    def text(writer):
        timer.start()
        return write(writer)

    before = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sql._Writer, "text", text)
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


def test_ctrl_c_is_a_keyboard_interrupt_and_the_model_goes_on_working(dense):
    before = set(threading.enumerate())
    with ctrl_c(), pytest.raises(KeyboardInterrupt):
        dense.ask(CLIQUE)
    squares = "?a, ?c : r(?a, ?b) and r(?b, ?c) and r(?c, ?d) and r(?d, ?a)"
    assert dense.ask(squares, "exact").num_known == SIZE**2
    for thread in set(threading.enumerate()) - before:  # Abandoned work ends a moment later.
        thread.join(60)
        assert not thread.is_alive()


def test_what_a_programs_own_handler_raises_comes_through(dense):
    def leave(*_):
        raise SystemExit(7)

    with ctrl_c(leave), pytest.raises(SystemExit, match="7"):
        dense.ask(CLIQUE)


def test_the_command_ends_as_an_interrupted_one_does(dense, tmp_path, monkeypatch):
    dense.save(tmp_path)
    monkeypatch.setattr(cli.log, "handlers", [])
    monkeypatch.setattr(cli.log, "level", cli.log.level)
    with ctrl_c(), pytest.raises(SystemExit) as stop:
        cli.main(["ask", CLIQUE, "--model", str(tmp_path), "--device", "cpu"])
    assert stop.value.code == 128 + signal.SIGINT
