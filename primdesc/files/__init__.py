"""Files of tensors (.npy, .npz and .safetensors), read and written piece by piece, and their reordering."""
