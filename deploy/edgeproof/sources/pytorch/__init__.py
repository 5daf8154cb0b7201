"""PyTorch and Hugging Face models, which are exported to ONNX and then serve as the reference."""
