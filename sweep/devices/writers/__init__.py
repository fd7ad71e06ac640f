"""A module for each converter.

`write(folder, model, form)` leaves `model.*` and `source.*` there, and `turned.*`: the source with
one square matrix transposed. It returns the arrays that the maker's own loader gives.
"""
