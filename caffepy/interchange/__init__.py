"""Trained nets for other runtimes: BVLC Caffe and ONNX."""
