"""A grouped map on the GPU, in a launch for each kernel that its maps need."""

from primdesc.cuda.map import plan_copies
from primdesc.ir.implementation import Implementation

IMPLEMENTATIONS = (Implementation("cuda:grouped", lambda problem, device: [plan_copies(problem.maps, device)]),)
