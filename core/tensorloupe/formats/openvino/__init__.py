"""OpenVINO's IR: a graph in XML, and its constants in a file beside it."""
