"""Where Caffe defines Net and the solvers."""

from caffepy.api.public import *  # noqa: F403
