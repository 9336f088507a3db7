"""What a call on PyTorch tensors needs: the gate, the autograd wrapper, and PyTorch's memory formats."""
