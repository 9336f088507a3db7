"""JAX arrays in and out. On a GPU, nothing goes through the host."""

import jax
import jax.numpy as jnp

import primdesc as dnn
from primdesc import functional


def main(engine: dnn.Engine) -> None:
    """A depthwise convolution between two steps of JAX, beside JAX's own."""
    with jax.default_device(jax.devices(engine.kind.value)[0]):
        images = jnp.sin(jnp.arange(2 * 8 * 20 * 20, dtype=jnp.float32)).reshape(2, 8, 20, 20)
        weight = jnp.full((8, 1, 7, 7), 1 / 49)

        blurred = functional.conv(images, weight, padding=3, groups=8)

        windows = jax.lax.reduce_window(images, 0.0, jax.lax.add, (1, 1, 7, 7), (1, 1, 1, 1), "SAME") / 49
        agrees = bool(jnp.allclose(blurred, windows, atol=1e-5))
    print(f"a JAX array: {isinstance(blurred, jax.Array)}, equal to JAX's result: {agrees}")


if __name__ == "__main__":
    main(dnn.Engine())
