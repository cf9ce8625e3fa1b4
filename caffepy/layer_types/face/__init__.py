"""The layers that prototxts written for the face-recognition forks of Caffe use."""
