"""What all primitives share: attributes, descriptors, dispatch, execution, logs and tuning."""
