"""Tables as text. A column's format is Python's, such as `<20` or `>8`."""

from collections.abc import Sequence


def table_line(cells: Sequence[object], formats: Sequence[str]) -> str:
    """Write one row in columns of known widths, as a table does that grows while a run goes on."""
    return "  ".join(format(str(cell), spec) for cell, spec in zip(cells, formats, strict=True)).rstrip()


def table(rows: Sequence[Sequence[object]], alignments: str) -> str:
    """Write rows in columns as wide as their content. `alignments` has a `<` or a `>` for each column."""
    widths = (max((len(str(row[column])) for row in rows), default=0) for column in range(len(alignments)))
    formats = [f"{alignment}{width or ''}" for alignment, width in zip(alignments, widths, strict=True)]
    return "\n".join(table_line(row, formats) for row in rows)
