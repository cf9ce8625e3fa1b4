"""The layers that bring data sets into a net, and the one that writes blobs out."""
