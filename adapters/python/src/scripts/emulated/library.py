"""The emulator's own functions, which host/annotations.rs exports."""

import ctypes

_library = ctypes.CDLL("libcuda.so.1")

host_address = _library.parity_host_address
host_address.argtypes, host_address.restype = [ctypes.c_uint64, ctypes.c_size_t], ctypes.c_void_p

describe = _library.parity_describe
describe.argtypes, describe.restype = [ctypes.c_uint64, ctypes.c_char_p, ctypes.c_size_t], None

ran_on_cpu = _library.parity_ran_on_cpu
ran_on_cpu.argtypes, ran_on_cpu.restype = [ctypes.c_char_p], None
