"""Integer division that rounds up."""


def ceil_div(number: int, divisor: int) -> int:
    """Return how many pieces of size `divisor` it takes to cover `number`."""
    return -(-number // divisor)


def round_up(number: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is not below `number`."""
    return number + -number % multiple
