"""What `__cuda_array_interface__` leaves to the driver: which GPU an address is on, and waiting for its stream."""

from cuda.bindings import driver

from primdesc.cuda.runtime.contexts import LEGACY_STREAM, checked, switch_to


def gpu_of(address: int) -> int | None:
    """Return the GPU on which this memory was allocated or registered, or None if CUDA does not know the address."""
    failed, index = driver.cuPointerGetAttribute(
        driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
    )
    return None if failed or index < 0 else int(index)


def current_gpu() -> int:
    """Return the GPU of this thread's context, or with no context the first."""
    failed, device = driver.cuCtxGetDevice()
    return 0 if failed else int(device)


def wait_for(stream: int, index: int) -> None:
    """Block until the work in a stream of GPU `index` is done. One that is being captured has run nothing."""
    handle, undo = stream or LEGACY_STREAM, switch_to(index)
    try:
        if not checked(driver.cuStreamIsCapturing(handle), "use the array's stream"):
            checked(driver.cuStreamSynchronize(handle), "wait for the array's stream")
    finally:
        if undo is not None:
            undo()
