"""The backend of `torch.compile`.

    Dynamo's graph -> `whole` -> AOTAutograd -> `partitioning` -> a `Subgraph` for each network, and `inductor`

`operators` is the table from ATen's operators to functions on traced values, and `translation` applies it to a graph.
"""
