from primdesc.ir.problem import CopyProblem  # TRANSITIONAL: primdesc.ir.problem

__all__ = ["CopyProblem"]
