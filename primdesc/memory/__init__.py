"""Tags, memory descriptors, `Memory` and the exchange of arrays with other libraries."""
