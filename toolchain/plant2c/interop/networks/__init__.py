"""Reading a network from an ONNX file."""
