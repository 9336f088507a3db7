"""All that the sanitizer is kept from reporting, and why."""

# These read their inputs in whole, aligned pieces of 16 bytes, and ignore up to 15 bytes on each side. A piece that
# holds one byte of a tensor lies in the same page as that byte, so the read cannot fault. Their inputs are allocated
# and filled to whole pieces; a read of one byte more is reported.
READ_WHOLE_PIECES = {"pooling/tiles.cu", "pooling/whole_forward.cu"}
PIECE_BYTES = 16
