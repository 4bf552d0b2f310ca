"""A save never undoes a change that another model has saved in the meantime."""

import copy
import pickle
import shutil
import subprocess
import sys

import pytest
from reference import random_model

from qgraph import Model, ModelError
from tests.training.test_updating import FORMAT_1, recorded, run

FIRST, SECOND = ("first", "r0", "e0"), ("second", "r0", "e0")
CHANGES = {
    "update": lambda model: model.update(add=[SECOND]),
    "calibrate": lambda model: model.calibrate(),
    "nothing": lambda model: model,
    "copy": lambda model: copy.copy(model).update(add=[SECOND]),
    "deep copy": lambda model: copy.deepcopy(model.update(add=[SECOND])),
    "pickle": lambda model: pickle.loads(pickle.dumps(model)).update(add=[SECOND]),
}


@pytest.fixture
def folder(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def saved(folder):
    return recorded(Model.load(folder, "cpu"))


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_the_second_of_two_saves_is_refused(model, folder, change):
    one, other = Model.load(folder, "cpu"), Model.load(folder, "cpu")
    one.update(add=[FIRST]).save(folder)
    late = CHANGES[change](other)
    with pytest.raises(ModelError, match="Load the folder again and repeat your change"):
        late.save(folder)
    assert saved(folder) == recorded(model) | {FIRST} and len(list(folder.iterdir())) == 2
    late.save(folder, force=True)
    late.save(folder)
    assert saved(folder) == recorded(late)


def test_a_folder_is_known_by_any_of_its_paths(tmp_path, monkeypatch):
    folder = shutil.copytree(FORMAT_1, tmp_path / "model")
    monkeypatch.chdir(folder)
    loaded = Model.load(".", "cpu")
    monkeypatch.chdir(tmp_path)
    loaded.update(add=[FIRST]).save("model")
    with pytest.raises(ModelError, match="would be lost"):
        loaded.update(add=[SECOND]).save(folder / ".." / "model")


def test_the_model_that_made_the_folder_undoes_no_command(model, folder, tmp_path):
    (tmp_path / "new.csv").write_text(",".join(FIRST))
    assert run("update", folder, "--add", tmp_path / "new.csv") == 0
    with pytest.raises(ModelError, match="would be lost"):
        model.update(add=[SECOND]).save(folder)


def test_saves_that_undo_nobodys_change_succeed(folder, tmp_path):
    loaded = Model.load(folder, "cpu")
    first = loaded.update(add=[FIRST])
    second = first.update(add=[SECOND])
    for link in (loaded, loaded, first, first, second, second.calibrate()):
        link.save(folder)
        assert saved(folder) == recorded(link)
    for fact in (FIRST, SECOND):
        loaded.update(add=[fact]).save(tmp_path / "other")
        assert saved(tmp_path / "other") == recorded(loaded) | {fact}
    (trained := random_model(1)).save(folder)
    assert saved(folder) == recorded(trained)
    shutil.rmtree(folder)
    first.save(folder)


@pytest.mark.slow
def test_commands_at_once_lose_nothing(model, folder, tmp_path):
    commands = []
    for fact in (FIRST, SECOND):
        (file := tmp_path / f"{fact[0]}.csv").write_text(",".join(fact))
        arguments = [sys.executable, "-m", "qgraph", "update", folder, "--add", file]
        commands.append(subprocess.Popen(arguments))
    assert [command.wait() for command in commands] == [0, 0]
    assert saved(folder) == recorded(model) | {FIRST, SECOND}
