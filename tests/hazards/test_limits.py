"""The limits of docs/limits.md: at each, input is taken, and past it the refusal names the limit."""

import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from primdesc.bench import Settings, describe, parse_layer, read_problems, read_source
from primdesc.bench.floor import inputs_read
from primdesc.bench.lists import Loader, read_list
from primdesc.bench.report import Report
from primdesc.core import tuning_file
from primdesc.files import formats
from tests.common import REORDER, SRC, f32, invalid
from tests.cuda.host import H200, planning_engine
from tests.fuzz.seeds import safetensors

LAYER = "ic4oc4iw5kw3"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(content, name="file"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def chain_of_files(depth):
    for level in range(1, depth):
        written(f"--batch={level + 1}", str(level))
    written(LAYER, str(depth))
    return read_list(Path("1"))


def tensor_file(content):
    with formats.opened(written(content)) as contents:
        return contents.tensors


def npy(shape, header_bytes=200, data=b""):
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}".ljust(header_bytes)
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(header)) + header.encode() + data


def pooling(taps):
    kernel = (1, taps) if taps % 2 else (2, taps // 2)
    return dnn.PoolingForwardDesc(dnn.Engine("cpu"), src=f32(1, 1, *kernel), algorithm="max", kernel=kernel)


def folded(positions, width):
    src, padding = f32(1, 1, width), [(0, positions - width)]
    tensors = {"diff_src": src, "weights": f32(1, 1, 1), "diff_dst": f32(1, 1, positions)}
    return dnn.ConvolutionBackwardDataDesc(dnn.Engine("cpu"), **tensors, padding=padding, padding_mode="reflect")


def entry_of_rank(rank):
    return safetensors({"w": {"dtype": "U8", "shape": [1] * rank, "data_offsets": [0, 1]}}, b"x")


LIMITS = {
    "rank": (12, lambda n: f32(*[1] * n)),
    "blocks": (12, lambda n: f32(4, tag="A" + "2a" * n)),
    "stride": (2**31 - 1, lambda n: dnn.ConvolutionGeometry(strides=n)),
    "dilation": (2**31 - 1, lambda n: dnn.ConvolutionGeometry(dilation=n)),
    "padding": (2**31 - 1, lambda n: dnn.ConvolutionGeometry(padding=[(0, n)])),
    "border of a small image": (2**22, lambda n: folded(n, 16)),
    "border of a large one": (10**7, lambda n: folded(n, 10**4)),
    "pooling taps": (2**31 - 1, pooling),
    "nesting": (64, chain_of_files),
    "word": (65_536, lambda n: read_list(written(f"{LAYER}n".ljust(n, "a")))),
    ".npy header": (10_000, lambda n: tensor_file(npy((0,), n))),
    ".npy rank": (64, lambda n: tensor_file(npy((1,) * n, data=b"x"))),
    ".safetensors rank": (64, lambda n: tensor_file(entry_of_rank(n))),
}


@pytest.mark.parametrize("name", LIMITS)
def test_at_a_limit_and_past_it(name):
    limit, make = LIMITS[name]
    make(limit)
    with invalid(f"at most {limit}"):
        make(limit + 1)


def test_bytes_and_block_size():
    assert dnn.MemoryDesc((2**63 - 1,), "u8").nbytes == 2**63 - 1
    with invalid("under 2**63 bytes"):
        dnn.MemoryDesc((2**62,), "u16")
    assert f32(1, tag="A999999999a").padded_dims == (999_999_999,)
    with invalid("A1000000000a"):
        f32(1, tag="A1000000000a")


@pytest.mark.parametrize(
    "make",
    [
        lambda endless: dnn.MemoryDesc(endless, "f32"),
        lambda endless: SRC.offset(endless),
        lambda endless: dnn.ConvolutionGeometry(strides=endless),
        lambda endless: dnn.ConvolutionGeometry(padding=endless),
        lambda endless: REORDER.desc(dnn.Engine("cpu"), spatial_remap=endless),
    ],
)
def test_a_long_sequence_is_not_gone_through(make):
    with invalid("at most", "entries"):
        make(range(1, 10**30))


def test_a_long_tag_is_refused_in_a_short_message():
    for tag in "ab" * 10**5, "A" + "2a" * 10**5, "A" + "2a" * 10**5 + "!":
        with invalid("tag is") as refusal:
            f32(4, tag=tag)
        assert len(str(refusal.value)) < 300


def test_files_that_include_each_other_by_any_name():
    written("--batch=link", "a")
    written("--batch=./a", "b")
    Path("link").symlink_to("b")
    with invalid("a:1: link:1: a includes itself"):
        read_list(Path("a"))


def test_a_file_that_was_read_before_counts_for_its_depth():
    chain_of_files(64)
    with invalid("65 files deep"):
        read_list(written("--batch=40 --batch=1"))


def test_nested_files_are_counted_and_not_written_out():
    written("-v1 " * 9, "0")
    for level in range(1, 20):
        written(f"--batch={level - 1} " * 10, str(level))
    assert Loader().load(Path("5")).size == 1_011_110
    with invalid("words", "at most 10000000"):
        read_list(Path("19"))


def test_combinations_are_counted_and_not_made():
    values = ",".join(map(str, range(1, 1001)))
    with invalid("file:7", "6000000 runs", "at most 5000000"):
        read_list(written(f"--softmax --mb={values} --axis={values}" + "\n2x3" * 6))
    with invalid("1000000000 runs"):
        read_source(LAYER, dict.fromkeys(["mb", "dt", "stag"], values))


def test_a_reversal_is_not_listed_for_a_huge_image(cpu):
    (reorder,) = read_problems("1x1x99999x99999", {"driver": "reorder", "remap": "reverse"})
    with invalid("9999800001 positions", "at most 4194304"):
        describe(cpu, reorder, Settings())


def test_huge_padding_costs_the_floor_nothing():
    (axis,) = parse_layer("ic1oc1iw4kw2pw999999999999sw1000000000000").axes
    assert inputs_read(axis) == 2


def test_a_long_filter_is_refused_before_its_taps_are_listed():
    desc = describe(planning_engine(H200), parse_layer("mb1ic1oc1iw20000000kw16777217"), Settings())
    with pytest.raises(dnn.UnimplementedError, match=r"cuda:halo refuses: [^;]*limit is 2\*\*14"):
        desc.replace(impl="cuda:halo")


@pytest.mark.parametrize(
    "read", [read_list, Report.load, lambda _: tuning_file.check_usable()], ids=["list", "report", "tuning"]
)
def test_a_text_file_past_its_size(monkeypatch, read):
    monkeypatch.setenv("PRIMDESC_TUNING_FILE", "file")
    monkeypatch.setattr("primdesc.base.disk.MAX_FILE_BYTES", 2**20)
    with invalid("limit of 1 MiB"):
        read(written(b" " * (2**20 + 1)))


def archive_claiming(compressed, size):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("w.npy", npy((10**6, 10**6)))
        (member,) = archive.infolist()
        member.compress_size, member.file_size = compressed or member.compress_size, size
    return file.getvalue()


TERABYTE = {"w": {"dtype": "U8", "shape": [10**6, 10**6], "data_offsets": [0, 10**12]}}
CLAIMS = {
    "has 0 of its 1000000000000 bytes": npy((10**6, 10**6)),
    "claims 4294967295 bytes": b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}",
    "at most 1032 times": archive_claiming(None, 10**12 + 212),
    "its entries claim 1000000000000": archive_claiming(10**12, 10**12 + 212),
    "the file is truncated": safetensors(TERABYTE, b""),
    "claims a header of 1000000000000": struct.pack("<Q", 10**12) + b"{}",
}


@pytest.mark.parametrize("cause", CLAIMS)
def test_a_header_that_claims_a_terabyte(cause):
    with invalid(cause):
        tensor_file(CLAIMS[cause])


def test_an_archive_of_zeros_is_within_the_limit():
    np.savez_compressed("zeros.npz", w=np.zeros(2**25, np.uint8))
    (tensor,) = tensor_file(Path("zeros.npz").read_bytes())
    assert tensor.header.nbytes == 2**25
