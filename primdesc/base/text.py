from primdesc.base.disk import decoded, read_bytes  # TRANSITIONAL: primdesc.base.disk

__all__ = ["decoded", "read_bytes"]
