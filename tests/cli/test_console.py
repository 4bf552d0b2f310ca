"""Output to pipes, to files, and to terminals with a narrow encoding, as on Windows."""

import csv
import io
import json
import os
import subprocess
import sys

import pytest

import qgraph
from qgraph import cli, progress

FACTS = [("żubr", "eats", "łąka"), ("łoś", "eats", "łąka"), ("łoś", "avoids", "żubr")]
QUERY = "?x : eats(?x, łąka)"


class Stream(io.TextIOWrapper):
    def __init__(self, terminal, errors="strict"):
        super().__init__(io.BytesIO(), "cp1252", errors, write_through=True)
        self.terminal = terminal

    def isatty(self):
        return self.terminal


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "łoś"
    qgraph.train(FACTS, dim=4, epochs=1, progress=False).save(folder)
    return folder


@pytest.fixture
def run(monkeypatch):
    def call(*arguments, terminal=False, status=0):
        streams = Stream(terminal), Stream(terminal, "backslashreplace")  # Python opens them so.
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "stdout", streams[0])
            patch.setattr(sys, "stderr", streams[1])
            patch.setattr(cli.log, "handlers", [])
            cli.main([str(argument) for argument in arguments])
        assert (stop.value.code or 0) == status
        return [stream.buffer.getvalue() for stream in streams]

    return call


def test_redirected_output_loses_no_character(run, saved):
    table, rows, record = (
        run("ask", QUERY, "--model", saved, "--explain", *form)[0].decode("utf-8")
        for form in ([], ["--csv"], ["--json"])
    )
    assert "eats(żubr, łąka)" in table
    known = [row for row in csv.DictReader(io.StringIO(rows)) if row["known"] == "True"]
    assert {(row["query"], row["entity"]) for row in known} == {(QUERY, "żubr"), (QUERY, "łoś")}
    assert {answer["entity"] for answer in json.loads(record)["answers"][:2]} == {"żubr", "łoś"}


@pytest.mark.parametrize("form", [[], ["--csv"], ["--json"]])
def test_a_narrow_terminal_gets_escapes(run, saved, form):
    assert rb"\u017cubr" in run("ask", QUERY, "--model", saved, *form, terminal=True)[0]


def test_an_error_names_what_the_terminal_cannot_show(run, saved):
    _, error = run("ask", "?x : eats(?x, żuk)", "--model", saved, terminal=True, status=1)
    assert error.startswith(b"error: ") and rb"\u017cuk" in error


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("command", cli._COMMANDS)
def test_every_command_has_help(run, command, terminal):
    assert f"qgraph {command}".encode() in run(command, "--help", terminal=terminal)[0]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe as an error")
def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "qgraph", "--version"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_piped_progress_is_a_plain_line_now_and_then(monkeypatch, capsys):
    second = 0
    monkeypatch.setattr(progress, "monotonic", lambda: second)
    with progress.progress_bar("training", 100, "step", True) as bar:
        for second in range(1, 101):
            bar.update()
            bar.set_postfix_str(f"epoch {second // 10}")
    text = capsys.readouterr().err
    assert text.replace("\n", "").isprintable() and text.endswith(", epoch 9\n")
    assert [line.split(" (")[0] for line in text.splitlines()] == [
        f"training: {done}%" for done in (2, 6, 14, 30, 60, 90)
    ]


@pytest.mark.parametrize("show", [False, True])
def test_piped_training_reports_unless_told_not_to(monkeypatch, capsys, show):
    monkeypatch.setattr(progress, "_FIRST_PAUSE", 0)
    qgraph.train(FACTS, dim=4, epochs=2, progress=show)
    assert ("epoch 2" in capsys.readouterr().err) == show


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Stream(terminal=True))
    with progress.progress_bar("training", 10, "step", True):
        assert stream.buffer.getvalue().startswith(b"\rtraining:   0%|")


@pytest.mark.slow
def test_importing_pyg_through_us_warns_of_nothing_and_hides_no_other_warning():
    program = "import warnings, qgraph; qgraph.QueryBatch; warnings.warn('mine', FutureWarning)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.count("Warning:") == 1 and "FutureWarning: mine" in done.stderr
