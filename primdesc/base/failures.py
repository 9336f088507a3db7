from primdesc.base.disk import writing_errors  # TRANSITIONAL: primdesc.base.disk

__all__ = ["writing_errors"]
