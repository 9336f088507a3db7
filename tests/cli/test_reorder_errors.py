"""`primdesc reorder` on bad files and options: one line that names the cause, and nothing left behind."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save

from primdesc.cli import main
from tests.fuzz.seeds import MATRIX, safetensors, saved

ENTRY = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}
STORED = {"version": 1, "dims": [3, 2], "dtype": "f32", "tag": "ba"}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def with_a_long_first_entry(archive):
    comment_length = archive.index(b"PK\x01\x02") + 32
    return archive[:comment_length] + b"\x7f" + archive[comment_length + 1 :]


def with_table(table):
    return safetensors(table, MATRIX.tobytes())


def with_record(record):
    return save({"w": MATRIX}, {"primdesc": record if isinstance(record, str) else json.dumps(record)})


GOOD = {
    "npy": saved(np.save, MATRIX),
    "npz": saved(np.savez, w=MATRIX),
    "compressed": saved(np.savez_compressed, w=MATRIX),
    "safetensors": with_record({"version": 1, "descriptors": {"w": {**STORED, "dims": [2, 3], "tag": "ab"}}}),
}


def refusal(capsys, line, status=2):
    """The one line on standard error."""
    before = sorted(os.listdir())
    assert main(["reorder", *line.split()]) == status
    out, err = capsys.readouterr()
    assert sorted(os.listdir()) == before and not out
    (message,) = err.splitlines()
    return message


@pytest.mark.parametrize("kind", GOOD)
def test_a_file_cut_anywhere_is_called_truncated(capsys, kind):
    for size in (*range(1, 12), *range(12, len(GOOD[kind]), 13), len(GOOD[kind]) - 1):
        Path("in").write_bytes(GOOD[kind][:size])
        assert "truncated" in refusal(capsys, "in out.npz --from ab --to ba")


BAD_FILES = {
    "the file is empty": b"",
    "the file is pickled": pickle.dumps(MATRIX),
    "'in' holds pickled Python objects": saved(np.save, np.array([{}])),
    "'config' holds pickled Python objects": saved(np.savez, w=MATRIX, config=np.array({})),
    "pickled PyTorch checkpoint": zipped({"archive/data.pkl": pickle.dumps({})}),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "starts with b'<!DOCTYPE": b"<!DOCTYPE html><title>Not found</title>",
    "for several, use .npz": GOOD["npy"] * 2,
    "not a valid dtype": saved(np.save, MATRIX.astype(ml_dtypes.float8_e5m2)),
    "elements that are arrays": GOOD["npy"].replace(b"'<f4', ", b"'<1f4',"),
    "no negative size": GOOD["npy"].replace(b"(2, 3), ", b"(-2,-3),"),
    "header of 'notes.txt'": zipped({"w.npy": GOOD["npy"], "notes.txt": "not an array"}),
    "holds 'w' twice": zipped({"w.npy": GOOD["npy"], "w": GOOD["npy"]}),
    "Bad CRC": saved(np.savez, w=np.zeros((100, 100)) + 1).replace(np.float64(1).tobytes(), bytes(8), 1),
    "runs into the next": with_a_long_first_entry(saved(np.savez, w=MATRIX, v=MATRIX)),
    "header of 'in' is truncated or unreadable": GOOD["npy"].replace(b"'<f4'", b"()   "),
    "the shape of 'in'[0] is True": saved(np.save, MATRIX[:1]).replace(b"(1, 3), }", b"(True,3)}"),
    "header of '' is": zipped({zipfile.ZipInfo(""): b""}),
    "compressed by method 14": zipped({"w.npy": GOOD["npy"]}, zipfile.ZIP_LZMA),
    "'a\\x00b', which a zip archive cannot hold": with_table({"a\0b": ENTRY}),
    "holds no tensors": saved(np.savez),
    "expected elements of 1, 2, 4 or 8 bytes": saved(np.save, MATRIX.astype(np.complex128)),
    "damaged at 'w.shape.0'": with_table({"w": {**ENTRY, "shape": [-2, 3]}}),
    "damaged at '__metadata__.epoch'": with_table({"w": ENTRY, "__metadata__": {"epoch": 3}}),
    "expected 36 for 3x3 F32": with_table({"w": {**ENTRY, "shape": [3, 3]}}),
    "expected it to start at 24": with_table({"w": ENTRY, "v": ENTRY}),
    "1 bytes follow the last tensor": GOOD["safetensors"] + b"\n",
    "claims a header of": b"\xff" * 8 + b"{}",
    "can be copied but not reordered": with_table({"w": {**ENTRY, "dtype": "F4", "shape": [6, 8]}}),
    "has version 2; this release reads version 1": with_record({"version": 2, "other": "fields"}),
    "the record of layouts is damaged": with_record("{"),
    "descriptor version is 2": with_record({"version": 1, "descriptors": {"w": {**STORED, "version": 2}}}),
    "a layout that a tag gives": with_record({"version": 1, "descriptors": {"w": {**STORED, "tag": "any"}}}),
    "recorded as 3x2 in ba": with_record({"version": 1, "descriptors": {"w": STORED}}),
    "expected 3x2, from the record": with_record({"version": 1, "descriptors": {"w": {**STORED, "tag": "ab"}}}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_files(capsys, cause):
    Path("in.npy").write_bytes(BAD_FILES[cause])
    message = refusal(capsys, "in.npy out.npz --from ab --to ba")
    assert message.startswith("primdesc reorder: in.npy: ") and cause in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing.npy out.npz --from ab --to ba", "missing.npy: No such file"),
        (". out.npz --from ab --to ba", "Is a directory"),
        ("in.npz out.pt --from ab --to ba", "expected it to end in .npy"),
        ("in.npz missing/out.npz --from ab --to ba", "there is no folder missing"),
        ("in.npz folder.npz --from ab --to ba", "not an ordinary file"),
        ("in.npz out.npy --from ab --to ba", "there are 3 tensors"),
        ("in.npz out.npz --to ba", "say which one it has with --from"),
        ("in.npz out.npz --from ab --to any", "names a layout"),
        ("in.npz out.npz --from ab --to abc", "no tensor has the rank"),
        ("in.npz out.npz --from nchw --to nhwc", "an array in nchw has 4 axes"),
        ("in.npz out.npz --from A8a --to a", "'w': shape is (2, 3); expected the blocks of A8a"),
        ("in.npz out.npz --from ab --to ba --match conv*", "'conv*' matches no tensor"),
        ("in.npz out.npz --from ab --to ba --match *", "'bias' is matched, but its shape is 3"),
        ("in.npz out.npz --from A3a --to a --dims 7", "expected 3x3, from --dims"),
        ("in.npz out.npz --from A3a --to a --dims 2x3", "expected 1 sizes"),
        ("in.npz out.npz --from A3a --to a --dims v=5", "'v' matches no tensor"),
        ("in.npz out.npz --from ab --to aB9999999b", "would pad its 6 elements to 19999998"),
        ("in.npz out.npz --from ab --to ba --dtype f8", "--dtype is 'f8'"),
        ("in.npz out.npz --from ab --to ba --dtype bf16", "write .safetensors instead"),
        ("in.npz out.npz --from a --to a --dtype f32", "--dtype cannot convert"),
        ("in.npz out.safetensors --from ab --to ba", "'labels' holds <U1"),
        ("in.npz out.npz --from ab --to ba --spatial-remap 0", "--spatial-remap does not fit"),
    ],
)
@pytest.mark.parametrize("dry_run", ["", "--dry-run"])
def test_bad_options(capsys, line, cause, dry_run):
    np.savez("in.npz", w=MATRIX, bias=MATRIX[0], labels=np.array(["a"]))
    Path("folder.npz").mkdir()
    assert cause in refusal(capsys, f"{line} {dry_run}")
