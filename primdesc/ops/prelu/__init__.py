"""PReLU: a leaky ReLU whose slopes are a tensor."""
