from primdesc.base.disk import PARTIAL_NAME, replacing  # TRANSITIONAL: primdesc.base.disk

__all__ = ["PARTIAL_NAME", "replacing"]
