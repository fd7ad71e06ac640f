"""NNEF, as tract and the Khronos tools write it: a graph, and a .dat file for each tensor."""
