"""The GPU engine, and the pipelines that operations share. It knows no operation."""
