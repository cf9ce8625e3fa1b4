"""Lets `import caffe` give this package."""

import importlib
import sys

import caffepy


def alias_caffe() -> None:
    """Each submodule is aliased too. Python would otherwise load a second copy of it under the new name."""
    sys.modules["caffe"] = caffepy
    for name in (*caffepy._PUBLIC_MODULES, "proto.caffe_pb2"):
        sys.modules[f"caffe.{name}"] = importlib.import_module(f"caffepy.{name}")
