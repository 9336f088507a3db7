"""benchdnn's problem syntax, and the lists that hold it."""

import math

import pytest

import primdesc as dnn
from primdesc.bench import Settings, describe, parse_layer, read_layers, read_problems
from primdesc.bench.lists import BUILT_IN
from primdesc.cases.shapes import Axis, Layer


@pytest.mark.parametrize(
    ("spatial", "axes"),
    [
        ("iw10kw3", [Axis(10, 8, 3, 1, 1, 0, 0)]),
        ("iw10kw3dw1pw2", [Axis(10, 10, 3, 1, 2, 2, 2)]),  # benchdnn's dilation 0 is our 1
        ("iw10ow10kw3", [Axis(10, 10, 3, 1, 1, 1, 1)]),  # the padding is deduced
        ("iw256ow128kw3sw2", [Axis(256, 128, 3, 2, 1, 0, 1)]),  # the odd one goes to the end
        ("iw56ow28kw1sw2", [Axis(56, 28, 1, 2, 1, 0, -1)]),  # -1/2 is truncated, not floored
        ("ih224kh7sh2ph3", [Axis(224, 112, 7, 2, 1, 3, 2)] * 2),
        ("id8kd3pd1", [Axis(8, 8, 3, 1, 1, 1, 1)] * 3),
        ("ih9kh3sh2_iw5kw1", [Axis(9, 4, 3, 2, 1, 0, 0), Axis(5, 5, 1, 1, 1, 0, 0)]),  # w copies all of h, or nothing
        ("kw1iw3kh2ih4kd3id5", [Axis(5, 3, 3, 1, 1, 0, 0), Axis(4, 3, 2, 1, 1, 0, 0), Axis(3, 3, 1, 1, 1, 0, 0)]),
    ],
)
def test_omitted_entries_are_deduced(spatial, axes):
    assert list(parse_layer("ic4oc6" + spatial).axes) == axes


@pytest.mark.parametrize(
    ("text", "kind", "meaning"),
    [
        ("mb1ic8_ih3oh3_kh3ph1_dh2dw2", {"per_channel": True}, "mb1ic8_ih3oh3kh3ph1dh2_iw3ow3kw3pw1dw2"),
        ("ic8ih9kh3dd1dw2", {"per_channel": True}, "ic8ih9kh3"),
        ("g1mb1ic1iw25oc2kw5pd0", {"transposed": True}, "mb1ic1oc2iw25ow29kw5"),
        ("ic4oc6_sd1sh1dd0dh0ph0_iw9kw3", {}, "ic4oc6iw9kw3"),
        ("ic4oc6id0od0kd0ih7oh0kh3sh2sw1pw0", {}, "ic4oc6ih7kh3sh2"),
        ("ic4oc6ih7kh3ih8", {}, "ic4oc6ih8kh3"),
        ("ic4oc6iw2kw3sw2", {}, "ic4oc6iw2ow1kw3sw2pw0"),
    ],
)
def test_keys_that_state_nothing_or_repeat_mean_what_they_do_in_benchdnn(text, kind, meaning):
    assert parse_layer(text, **kind) == parse_layer(meaning, **kind)


def test_channels_count_all_groups_and_the_batch_defaults_to_two():
    layer = parse_layer("g2_ic4_oc6_ih7kh3")
    assert (layer.src_dims, layer.weights_dims, layer.dst_dims) == ((2, 4, 7, 7), (6, 2, 3, 3), (2, 6, 5, 5))


@pytest.mark.parametrize(
    ("label", "name", "count"),
    [
        ("", "", 1),
        ("nconv1", "conv1", 1),
        ('n"res2_3x3"*3', "res2_3x3", 3),
        ('_n"net:ih5*12"', "net:ih5", 12),
        ('n"a*b"', "a*b", 1),
    ],
)
def test_the_name_is_the_rest_and_may_end_in_a_count(label, name, count):
    layer = parse_layer("ic4oc6ih7kh3" + label)
    assert (layer.name, layer.count) == (name, count)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("oc6ih7kh3", "ic is missing"),
        ("ic4oc6ih7", "kh is missing"),
        ("ic4oc6ih7kh3sw2", "iw is missing"),
        ("ic4oc6", "no spatial axis"),
        ("ic4oc6id7kd3ih7kh3", "both the h and the w entries"),
        ("ic4oc6ih7kh3sh0", "sh is 0"),
        ("ic4oc6ih7kh3ph-1", "cannot read 'ph-1'"),
        ("ic4oc6ih7.5kh3", r"cannot read '\.5kh3'"),
        ("g4ic4oc6ih7kh3", "oc is 6; expected a multiple of the 4 groups"),
        ("ic4oc6ih2kh3", "kh spans 3"),
        ("ic4oc6ih56oh28kh3ph1", "oh is 28"),  # a forgotten stride
    ],
)
def test_a_malformed_problem_is_named_with_its_cause(text, cause):
    with pytest.raises(dnn.InvalidArgumentError, match=f"problem '{text}': .*{cause}"):
        parse_layer(text)


@pytest.mark.parametrize(
    ("name", "lines", "layers", "gigaflops"),
    [
        ("conv1d", 12, 12, 623.2),
        ("conv3d", 10, 15, 1078.5),
        ("convnext_t", 8, 22, 37.5),
        ("mobilenet_v2", 30, 52, 76.7),
        ("resnet50", 23, 53, 1046.3),
        ("resnext50_grouped", 7, 16, 59.2),
        ("strided_dgrad", 13, 13, 256.2),
        ("unet_diffusion", 31, 85, 5639.8),
    ],
)
def test_built_in_lists_add_up_to_their_networks(cpu, name, lines, layers, gigaflops):
    found = read_layers(name)
    flops = math.fsum(describe(cpu, layer, Settings()).query("flops") * layer.count for layer in found)
    assert (len(found), sum(layer.count for layer in found)) == (lines, layers)
    assert flops / 1e9 == pytest.approx(gigaflops, abs=0.1)


def test_the_spelled_out_problem_reads_back():
    layers = [layer for name in BUILT_IN for layer in read_problems(name) if isinstance(layer, Layer)]
    assert [parse_layer(f"{layer.problem}n{layer.name}*{layer.count}") for layer in layers] == layers


@pytest.mark.parametrize(
    "content",
    [
        b'ic4oc6ih7kh3n"a"*2\nic8oc8iw9kw1n"b"\n',
        b'\xef\xbb\xbfic4oc6ih7kh3n"a"*2\r\nic8oc8iw9kw1n"b"\r\n',
        b'ic4oc6ih7kh3n"a"*2\ric8oc8iw9kw1n"b"',
        b'\n# it\'s a comment \\\n\tic4oc6ih7kh3n"a"*2 \t# another\n\n  ic8oc8iw9kw1n"b"\n',
        b"ic4oc6ih7kh3na*2 ic8oc8iw9kw1nb",
        b'ic4oc6\\\n  ih7kh3n"a"*2\nic8oc8iw9kw1n"b"\\',
    ],
    ids=["plain", "windows", "old-mac", "comments", "one-line", "continued"],
)
def test_lists_read_the_same_however_they_were_saved(tmp_path, content):
    (tmp_path / "list").write_bytes(content)
    assert read_layers(str(tmp_path / "list")) == [parse_layer("ic4oc6ih7kh3na*2"), parse_layer("ic8oc8iw9kw1nb")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# one\nic4oc6ih7kh3\nic4oc6\\\nih7\n", "list:3: problem 'ic4oc6ih7': kh is missing"),
        (b"\n--bm=4\n", "list:2: '--bm=4' is no option; --conv takes --dt="),
        (b"2x3\n", "list:1: .*need --softmax or --reorder"),
        (b"--softmax\n2x0", "list:2: problem '2x0': expected dims of 1 or more"),
        (b"--softmax --axis=2 2x3", "--axis is 2; expected -2 to 1"),
        (b"--softmax --axis 1 2x3", "'--axis' has no value"),
        (b"--softmax --alg=max 2x3", "--alg is 'max'; expected one of SOFTMAX, LOGSOFTMAX"),
        (b"--pool ic4oc4ih5kh3", "pooling has no g and no oc"),
        (b"--pool ih5kh3", "ic is missing"),
        (b"--softmax 2x3", "other problems than convolutions"),
        (b'ic4oc6ih7kh3n"open\n', "list:1: .*no closing quotation"),
        (b"# caf\xe9\nic4oc6ih7kh3ncaf\xe9\n", "list:2: .*save the file as UTF-8"),
        ("ic4oc6ih7kh3".encode("utf-16-le"), "list:1: .*save the file as UTF-8"),
        (b"# nothing\n", "list: it holds no problems"),
    ],
)
def test_a_bad_list_names_its_file_and_line(tmp_path, content, message):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(dnn.InvalidArgumentError, match=message):
        read_layers(str(tmp_path / "list"))


def test_options_stay_in_force_multiply_and_reset(tmp_path):
    (tmp_path / "list").write_text("2x3x4 --axis=0,-1 5x6n'b*2'\n--reorder --dtag=ba 7x8 --reset 9x9 --pool ic4iw9kw3")
    problems = read_problems(str(tmp_path / "list"), {"driver": "softmax", "stag": "axb"})
    assert [(problem.problem, problem.count) for problem in problems] == [
        ("--softmax --alg=SOFTMAX --axis=1 --stag=axb --dtag=any 2x3x4", 1),
        ("--softmax --alg=SOFTMAX --axis=0 --stag=axb --dtag=any 5x6", 2),
        ("--softmax --alg=SOFTMAX --axis=1 --stag=axb --dtag=any 5x6", 2),
        ("--reorder --stag=axb --dtag=ba --remap=none 7x8", 1),
        ("--reorder --stag=axb --dtag=abx --remap=none 9x9", 1),
        ("--pool --alg=max --tag=nchw mb2_ic4_iw9ow7kw3sw1dw0pw0", 1),
    ]


@pytest.mark.parametrize("suffix", ["", "_awkward"])
@pytest.mark.parametrize("kind", ["softmax", "reorder", "pooling"])
def test_memory_bound_lists_are_far_larger_than_a_cache_and_read_back(cpu, tmp_path, kind, suffix):
    problems = read_problems(kind + suffix)
    descs = [describe(cpu, problem, Settings("f16")) for problem in problems]
    assert {desc.kind for desc in descs} == {kind}
    assert min(desc.query("bytes") for desc in descs) > 100e6
    assert len({problem.label for problem in problems}) == len(problems)
    (tmp_path / "list").write_text("\n".join(problem.problem for problem in problems))
    assert [describe(cpu, problem, Settings("f16")) for problem in read_problems(str(tmp_path / "list"))] == descs
