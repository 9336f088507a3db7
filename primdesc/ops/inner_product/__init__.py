"""Inner product, or the fully connected layer, on the implementations of convolution."""
