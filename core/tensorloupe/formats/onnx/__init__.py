"""ONNX models, read from the protobuf wire format."""
