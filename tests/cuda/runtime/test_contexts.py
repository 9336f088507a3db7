"""A call leaves the thread's CUDA context as it was, and creates none on a GPU that is not used."""

import pytest

import primdesc as dnn
from primdesc.cuda.runtime.contexts import switch_to
from tests.common import output_of
from tests.cuda.runtime.fake_driver import GREEN, OWN, PRIMARY


def visit(driver, index, **options):
    """The context inside a switch, and that after it."""
    undo = switch_to(index, **options)
    inside = driver.current
    if undo:
        undo()
    return inside, driver.current


@pytest.mark.parametrize("before", [0, PRIMARY, PRIMARY + 1, GREEN, OWN])
def test_using_the_second_gpu_restores_the_context_and_creates_none_on_the_first(fake_driver, before):
    fake_driver.current, fake_driver.exclusive = before, {0}
    assert visit(fake_driver, 1) == (PRIMARY + 1, before)
    assert (fake_driver.created, fake_driver.waits) == ({1}, [])


def test_a_thread_with_no_context_keeps_the_one_that_the_runtime_would_give_it(fake_driver):
    assert visit(fake_driver, 0) == (PRIMARY, PRIMARY)
    assert switch_to(0) is None


def test_a_green_context_stays_unless_the_work_concerns_the_whole_gpu(fake_driver):
    fake_driver.current = GREEN + 1
    assert visit(fake_driver, 1) == (GREEN + 1, GREEN + 1)
    assert visit(fake_driver, 1, keeps_green=False) == (PRIMARY + 1, GREEN + 1)
    undo = switch_to(1)
    fake_driver.current = PRIMARY + 1  # as cudaSetDevice does
    undo()
    assert (fake_driver.current, fake_driver.waits) == (GREEN + 1, [])


@pytest.mark.parametrize("version", [12010, 13000])
def test_the_default_stream_of_a_programs_own_context_stays_in_order_with_ours(fake_driver, version):
    fake_driver.current, fake_driver.version = OWN, version
    assert visit(fake_driver, 0) == (PRIMARY, OWN)
    assert fake_driver.waits == [(OWN, 1), (PRIMARY, 1)]


def test_a_gpu_that_refuses_a_context_is_named_and_can_be_tried_again(fake_driver):
    fake_driver.current, fake_driver.exclusive = PRIMARY, {1}
    with pytest.raises(dnn.DeviceError, match="GPU 1: CUDA_ERROR_DEVICE_UNAVAILABLE"):
        switch_to(1)
    fake_driver.exclusive = set()
    assert visit(fake_driver, 1) == (PRIMARY + 1, PRIMARY)


def test_what_is_freed_at_exit_finds_a_context_on_a_gpu_that_was_used(fake_driver):
    visit(fake_driver, 1)
    [at_exit] = fake_driver.at_exit
    at_exit()
    assert fake_driver.current == PRIMARY + 1


# On a real GPU. Each runs in its own process, whose contexts no other test sees.
DRIVER = """
from cuda.bindings import driver

def call(function, *arguments):
    status, *values = function(*arguments)
    assert not status, (function.__name__, status)
    return values[0] if values else None

def current():
    return int(call(driver.cuCtxGetCurrent))

def work():
    import gc
    engine = dnn.Engine("gpu")
    values = np.arange(2**23 + 8, dtype=np.float32).reshape(8, -1) % 7  # enough for the threads of a pinned copy
    assert (dnn.reorder(values, "ba", engine).read() == values).all()
    src, dst = (dnn.Memory(dnn.MemoryDesc((8, 4), "f32"), engine) for _ in range(2))
    softmax = dnn.Primitive(dnn.SoftmaxForwardDesc(engine, src=src.desc, axis=1)).bind(src=src, dst=dst)
    for stream in (dnn.Stream(engine), dnn.Stream(engine, own=True)):
        dst.write(np.zeros((8, 4)))
        softmax(stream), softmax(stream)
        assert (dst.read(stream) == 0.25).all()
    dst.write(np.zeros((8, 4)))
    with stream.capture() as graph:
        softmax(stream)
    graph.launch()
    assert (dst.read() == 0.25).all()
    del stream, graph
    gc.collect()

call(driver.cuInit, 0)
device = call(driver.cuDeviceGet, 0)
"""


def test_looking_at_the_gpus_creates_no_context(gpu):
    program = """
import contextlib, io
from primdesc import cli, functional
with contextlib.redirect_stdout(io.StringIO()) as shown:
    cli.main(["info"])
assert dnn.Engine().info["name"] in shown.getvalue()
active = lambda: [driver.cuDevicePrimaryCtxGetState(i)[2] for i in range(dnn.Engine.count("gpu"))]
print(sum(active()), current())
work()
print(sum(active()))
"""
    assert output_of(DRIVER + program).split() == ["0", "0", "1"]


def test_work_stays_in_a_green_context_and_goes_on_after_it_is_destroyed(gpu):
    if gpu.backend.device.sm < 80 or tuple(map(int, gpu.info["driver"].split()[1].split("."))) < (12, 4):
        pytest.skip("no green contexts")
    program = """
from primdesc.cuda.runtime import launcher
sms = call(driver.cuDeviceGetDevResource, device, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
groups = call(driver.cuDevSmResourceSplitByCount, 1, sms, 0, 16)
resources = call(driver.cuDevResourceGenerateDesc, list(groups[:1]), 1)
green = call(driver.cuGreenCtxCreate, resources, device, driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM)
context = call(driver.cuCtxFromGreenCtx, green)
call(driver.cuCtxSetCurrent, context)
launched_in, launch = set(), launcher.Call.launch
launcher.Call.launch = lambda *arguments: launched_in.add(current()) or launch(*arguments)
work()
print(launched_in == {int(context)}, current() == int(context))
call(driver.cuCtxSetCurrent, 0)
call(driver.cuGreenCtxDestroy, green)
work()
"""
    assert output_of(DRIVER + program).split() == ["True", "True"]


def test_a_programs_own_context_is_current_again_after_each_call(gpu):
    program = """
import cuda.bindings
parameters = [None] * (int(cuda.bindings.__version__.split(".")[0]) >= 13)
own = call(driver.cuCtxCreate, *parameters, 0, device)
work()
print(current() == int(own))
"""
    assert output_of(DRIVER + program).split() == ["True"]


def test_the_second_gpu_alone_gets_a_context(gpu):
    if dnn.Engine.count("gpu") < 2:
        pytest.skip("one GPU")
    program = "work()\nprint(current(), driver.cuDevicePrimaryCtxGetState(0)[2])"
    assert output_of(DRIVER.replace('Engine("gpu")', 'Engine("gpu", 1)') + program).split() == ["0", "0"]
