"""HDF5 files, through h5py in a child process.

A damaged file can make the HDF5 library crash, spin or fill the memory. So only `child` and what it
imports use h5py. Values that lie in the file as plain bytes are read without it.
"""
