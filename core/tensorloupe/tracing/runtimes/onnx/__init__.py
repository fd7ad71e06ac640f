"""An ONNX file, run by onnxruntime."""
