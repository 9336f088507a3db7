"""No text that a user gives reaches kernel source, or the name of a file that the user did not name."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import primdesc as dnn
from tests.cuda.host import H200, planning_engine
from tests.fuzz.seeds import MATRIX

MARK = "usertext"


class Marked(str):
    """A text that equals a valid word, and so passes every check, but shows wherever it is copied."""

    def __str__(self):
        return MARK

    def __format__(self, _):
        return MARK

    def __repr__(self):
        return MARK


def descriptors(engine, word):
    """Give each of the four operations, with every argument that is text passed through `word`."""
    src, other = (dnn.MemoryDesc((2, 16, 8, 8), word("f16"), word(tag)) for tag in ("nhwc", "nChw8c"))
    chain = [dnn.Eltwise(word("swish")), dnn.Binary(word("mul"), other)]
    modes = {"fpmath": word("tf32"), "scratchpad": word("user")}
    yield dnn.ConvolutionForwardDesc(
        engine,
        src=src,
        weights=dnn.MemoryDesc((16, 16, 3, 3), word("f16"), word("any")),
        dst=src.like(dtype=word("s8")),
        padding=word("same"),
        mode=word("convolution"),
        padding_mode=word("reflect"),
        algorithm=word("direct"),
        prop_kind=word("forward_inference"),
        attr=dnn.Attr({word("dst"): 0}, {word("dst"): 0}, [dnn.Sum(2, 0, word("u8")), *chain], **modes),
    )
    attr = dnn.Attr(post_ops=chain, **modes)
    yield dnn.PoolingForwardDesc(engine, src=src, algorithm=word("pooling_max"), kernel=2)
    yield dnn.SoftmaxForwardDesc(engine, src=src, algorithm=word("softmax_log"), attr=attr)
    yield dnn.ReorderDesc(engine, src=src, dst=other, attr=dnn.Attr(scales={word("src"): 2}))


def kernels(word):
    plans = [
        way.resolved.choice.plan for desc in descriptors(planning_engine(H200), word) for way in desc.alternatives()
    ]
    return [launch.kernel for plan in plans for launch in plan.launches]


def test_kernels_are_made_of_our_own_words():
    assert kernels(Marked) == kernels(str) != []


def test_every_word_is_refused_unless_it_is_one_of_ours():
    given = []
    list(descriptors(planning_engine(H200), lambda text: given.append(text) or text))
    for place in range(len(given)):
        words = iter([*given[:place], f"{given[place]}); {MARK}(", *given[place + 1 :]])
        with pytest.raises(dnn.Error, match=MARK):
            list(descriptors(planning_engine(H200), lambda _, words=words: next(words)))


# In a process of its own, because an audit hook cannot be removed. It sees temporary files too.
AUDITED = """
import sys
from primdesc.cli import main

def note(event, arguments):
    if event in ("open", "os.mkdir", "os.rename"):
        print(*arguments[:2], file=sys.stderr)

sys.addaudithook(note)
sys.exit(any(main(line.split()) for line in sys.argv[1:]))
"""


def test_names_in_files_name_no_file(tmp_path):
    np.savez(tmp_path / "in.npz", **{f"../{MARK}": MATRIX})
    (tmp_path / "list").write_text(f'--softmax 2x3n"../{MARK}"')
    commands = [
        "reorder in.npz out.safetensors --from=ab --to=ba",
        "reorder out.safetensors out.npz --to=ab",
        "bench list --engine=cpu --no-peer --tune --json=report",
    ]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", AUDITED, *commands], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and MARK in done.stdout
    assert "out.npz" in done.stderr and MARK not in done.stderr


def test_a_cache_entry_is_named_by_a_digest(tmp_path, monkeypatch):
    from primdesc.cuda.jit import compiler

    monkeypatch.setenv("PRIMDESC_CACHE_DIR", str(tmp_path))
    *_, reorder = descriptors(planning_engine(H200), Marked)
    compiler.cubin_of(reorder.replace(impl="cuda:direct").resolved.choice.plan.launches[0].kernel, H200.arch)
    (entry,) = tmp_path.glob("*.kernel")
    assert re.fullmatch("[0-9a-f]{64}", entry.stem)
