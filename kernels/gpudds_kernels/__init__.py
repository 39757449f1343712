"""Operations on one array on one device.

Each function in `operations` runs the tuned loop for the device that holds its argument. Numba and CuPy
load on the first such call.
"""
