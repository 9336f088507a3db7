"""Whole networks. A `Network` is a graph of operations, and `NetworkDesc` makes it one more primitive.

    function -> `tracing` -> Network -> `passes` -> `fusion` -> `layouts` -> `schedule` -> `memory_plan` -> NetworkDesc

There is no kernel and no tiling here. Each partition is an ordinary descriptor, whose own planners are asked.
"""
