"""Convolution and deconvolution."""
