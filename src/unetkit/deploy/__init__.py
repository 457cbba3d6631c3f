"""Making a trained model faster, and exporting it to ONNX."""
