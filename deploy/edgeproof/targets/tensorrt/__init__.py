"""The ONNX file that TensorRT is given. Engines are built where they run, in edgeproof_runners."""
