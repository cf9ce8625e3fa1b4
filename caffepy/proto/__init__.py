"""The protobuf classes, where pycaffe keeps them."""

from caffepy.proto import caffe_pb2

__all__ = ["caffe_pb2"]
