"""What TensorRT's ONNX parser takes, and the rewrites that bring a graph there."""
