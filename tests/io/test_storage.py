import errno
import json
import multiprocessing
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from qgraph.errors import ModelError
from qgraph.io import storage

FORMAT_1 = Path(__file__).parents[1] / "format-1"
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


def save(folder, number, **options):
    manifest = {"number": number, "names": ["Oslo", "東京"]}
    storage.save(folder, manifest, {"values": torch.full([50, 8], float(number))}, **options)


def number_in(folder):
    manifest, tensors = storage.load(folder)
    assert (tensors["values"] == manifest["number"]).all()
    return manifest["number"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def weights(folder):
    (path,) = folder.glob("weights-*")
    return path


def forked(target):
    process = multiprocessing.get_context("fork").Process(target=target)
    process.start()
    return process


def test_every_kind_of_tensor_comes_back(tmp_path):
    tensors = {
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 3, dtype=torch.int32),
        "mask": torch.tensor([True, False, True]),
        "half": torch.ones(3, dtype=torch.bfloat16),
        "turned": torch.arange(6).view(2, 3).T,
        "strided": torch.arange(6.0)[2::9],
        "learned": torch.nn.Parameter(torch.ones(2)),
    }
    storage.save(tmp_path, {"by_id": {10: (1, 2), 9: None}, "qgraph_format": 1}, tensors)
    manifest, loaded = storage.load(tmp_path)
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)
    assert (
        manifest["by_id"] == {"10": [1, 2], "9": None}
        and manifest["qgraph_format"] == storage.FORMAT
    )


@linux
def test_saves_and_loads_at_once_lose_nothing(tmp_path):
    def count():
        for _ in range(10):
            with storage.locked(tmp_path):
                save(tmp_path, number_in(tmp_path) + 1)

    def count_in_threads():
        with ThreadPoolExecutor(2) as pool:
            for done in [pool.submit(count), pool.submit(count)]:
                done.result()

    save(tmp_path, 0)
    writers, seen = [forked(count_in_threads) for _ in range(3)], []
    while any(writer.is_alive() for writer in writers):
        seen.append(number_in(tmp_path))
    assert [writer.exitcode for writer in writers] == [0, 0, 0]
    assert seen == sorted(seen) and number_in(tmp_path) == 60
    assert len(contents(tmp_path)) == 2


def test_a_load_that_a_save_overtakes_gives_the_new_model(tmp_path, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        save(tmp_path, 2)
        return storage.safe_open(*arguments)

    save(tmp_path, 1)
    monkeypatch.setattr(storage, "safe_open", overtaken)
    assert number_in(tmp_path) == 2


def test_of_saves_that_may_not_overwrite_one_succeeds(tmp_path):
    storage.prepare(tmp_path, overwrite=False)
    with ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(save, tmp_path, number, overwrite=False) for number in range(4)]
    errors = [attempt.exception() for attempt in tries]
    assert errors.pop(number_in(tmp_path)) is None
    assert all("--overwrite" in str(error) for error in errors)
    with pytest.raises(ModelError, match="--overwrite"):
        storage.prepare(tmp_path, overwrite=False)
    storage.prepare(tmp_path, overwrite=True)


@pytest.mark.parametrize("text", ['{"qgraph_format": 99}', '{"qgraph_format": "2"}', "{", "[]"])
def test_a_format_that_cannot_be_read_is_never_replaced(tmp_path, text):
    save(tmp_path, 1)
    (tmp_path / "model.json").write_text(text)
    before = contents(tmp_path)
    with pytest.raises(ModelError, match="left as it is"):
        save(tmp_path, 2, overwrite=True)
    assert contents(tmp_path) == before


def test_no_altered_byte_of_the_weights_goes_unnoticed(tmp_path):
    storage.save(tmp_path, {}, {"a": torch.tensor([1.0, 2.0]), "b": torch.tensor([3])})
    path = weights(tmp_path)
    whole = path.read_bytes()
    for at in range(whole.index(b'"b"'), len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(ModelError, match="damaged"):
            storage.load(tmp_path)
    save_file({"a": torch.zeros(2), "b": torch.tensor([3])}, path)
    with pytest.raises(ModelError, match="checksum"):
        storage.load(tmp_path)


@pytest.mark.parametrize(
    "change", [{"names": ["東京", "Oslo"]}, {"checksum": None}, {"qgraph_format": 1}]
)
def test_an_altered_manifest_is_refused_and_a_reformatted_one_is_not(tmp_path, change):
    save(tmp_path, 1)
    path = tmp_path / "model.json"
    manifest = json.loads(path.read_bytes())
    text = json.dumps(manifest, indent=4, sort_keys=True, ensure_ascii=False)
    path.write_text(text, "utf-8", newline="\r\n")
    assert number_in(tmp_path) == 1
    path.write_text(json.dumps(manifest | change))
    with pytest.raises(ModelError, match="checksum"):
        storage.load(tmp_path)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_weights_that_are_not_numbers_are_neither_loaded_nor_saved(tmp_path, value):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    manifest, tensors = storage.load(tmp_path)
    assert manifest["qgraph_format"] == 1
    tensors["predictor.entities"][3, 1] = value
    before = contents(tmp_path)
    with pytest.raises(ModelError, match="NaN or infinity in predictor.entities"):
        storage.save(tmp_path, manifest, tensors)
    assert contents(tmp_path) == before
    save_file(tensors, weights(tmp_path))
    with pytest.raises(ModelError, match="NaN or infinity in predictor.entities"):
        storage.load(tmp_path)


def test_a_checkpoint_is_checked_and_one_without_a_checksum_is_read(tmp_path):
    path, state = tmp_path / "new" / "state.safetensors", {"a": torch.ones(4)}
    storage.write_tensors(path, state)
    torch.testing.assert_close(storage.read_tensors(path), state)
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.raises(ModelError, match="checksum"):
        storage.read_tensors(path)
    save_file(state, path)
    torch.testing.assert_close(storage.read_tensors(path), state)


@linux
@pytest.mark.parametrize("surviving_writes", [0, 1])
def test_the_next_save_clears_what_a_killed_one_left(tmp_path, surviving_writes):
    def killed():
        calls = [lambda: os.kill(os.getpid(), signal.SIGKILL), *[int] * surviving_writes]
        os.fsync = lambda _: calls.pop()()
        save(tmp_path, 2)

    save(tmp_path, 1)
    others = {"notes.part", "weights-best.safetensors", ".tmpAb12Cd"}
    others.add(storage.CHECKPOINT.format("0" * 12))
    for name in [*others, "model.json.part", storage.CHECKPOINT.format("1" * 12) + ".part"]:
        (tmp_path / name).touch()
    process = forked(killed)
    process.join()
    assert process.exitcode == -signal.SIGKILL and number_in(tmp_path) == 1
    save(tmp_path, 3)
    kept = json.loads((tmp_path / "model.json").read_bytes())["weights"]
    assert set(contents(tmp_path)) == others | {"model.json", kept}


@pytest.mark.parametrize("surviving_writes", [0, 1])
def test_a_failed_save_leaves_no_trace(tmp_path, monkeypatch, surviving_writes):
    def full_disk(_):
        if not next(allowed, False):
            raise OSError("No space left on device")

    save(tmp_path, 1)
    before, allowed = contents(tmp_path), iter([True] * surviving_writes)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ModelError, match="No space"):
        save(tmp_path, 2)
    assert contents(tmp_path) == before


@linux
def test_reading_writes_nothing_and_leaves_nothing_mapped(tmp_path):
    save(tmp_path, 1)
    os.utime(tmp_path, (0, 0))
    held = [storage.load(tmp_path), storage.read_tensors(weights(tmp_path))]
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert tmp_path.stat().st_mtime == 0
    held.append(load_file(weights(tmp_path)))  # This shows that a mapping would have been seen.
    assert str(tmp_path) in Path("/proc/self/maps").read_text()


def test_a_save_outlasts_the_readers_that_windows_protects(tmp_path, monkeypatch):
    def denied(*_, **__):
        raise PermissionError("in use by another process")

    save(tmp_path, 1)
    turns = iter([denied, Path.replace, denied, denied, Path.replace])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *paths: next(turns)(*paths))
        patch.setattr(Path, "unlink", denied)
        save(tmp_path, 2)
    assert number_in(tmp_path) == 2
    save(tmp_path, 3)
    assert len(contents(tmp_path)) == 2


@linux
def test_a_file_system_without_locks_still_takes_a_model(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    save(tmp_path, 1)
    assert number_in(tmp_path) == 1 and len(contents(tmp_path)) == 2
