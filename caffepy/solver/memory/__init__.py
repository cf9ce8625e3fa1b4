"""How much memory a job needs on each rank, and how to make it need less."""

from caffepy.solver.memory.budget import apply_budget, check_memory
from caffepy.solver.memory.footprint import Footprint

__all__ = ["Footprint", "apply_budget", "check_memory"]
