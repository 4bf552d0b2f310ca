"""The reference is up to date and complete."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer

import qgraph
from qgraph.cli import app


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "docs" / "reference.py"))


@pytest.fixture(scope="module")
def calls(script):
    return dict(entry for section in script["SECTIONS"] for entry in script["objects"](section))


def test_the_page_is_what_the_script_gives(script):
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run python docs/reference.py"


def test_every_public_call_has_a_docstring_and_an_example(script, calls):
    assert {f"qgraph.{name}" for name in qgraph.__all__} <= calls.keys()
    assert [title for title, call in calls.items() if not call.docstring] == []

    def has_example(title):
        owner = title.partition(".")[0]
        homes = title, owner, f"qgraph.{owner}", script["EXAMPLE_AT"].get(title)
        found = [calls[home] for home in homes if home in calls]
        found += [calls[title].parent] * calls[title].parent.is_class
        if calls[title].is_class:
            found += [call for call in calls.values() if call.parent is calls[title]]
        return any(">>>" in call.docstring.value for call in found)

    assert [title for title in calls if not has_example(title)] == []


def test_the_script_loses_no_word_of_a_docstring(script, calls):
    markup = {"args", "keyword", "example", "class", "meth", "func", "attr", "math"}
    for title, call in calls.items():
        written = re.sub(r"`~[\w.]*\.", "", call.docstring.value)
        shown = " ".join(script["describe"](title, call))
        words, kept = (set(re.findall(r"\w+", text.lower())) for text in (written, shown))
        assert words - markup <= kept, title


def test_each_command_accepts_its_example():
    for name, command in typer.main.get_command(app).commands.items():
        program, own, *arguments = shlex.split(command.epilog.splitlines()[-1])
        assert (program, own) == ("qgraph", name) and command.help
        command.make_context(name, arguments)
