"""int8 as TensorRT takes it: Q/DQ nodes, or a calibration cache."""
