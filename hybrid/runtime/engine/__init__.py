"""The CPU engine: a network's blocks and output layers as ONNX graphs, which ONNX Runtime runs in float32 or int8."""
