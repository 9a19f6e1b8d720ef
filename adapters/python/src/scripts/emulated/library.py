"""The emulator's own functions, which host/annotations.rs exports."""

import ctypes

_library = ctypes.CDLL("libcuda.so.1")

host_address = _library.parity_host_address
host_address.argtypes, host_address.restype = [ctypes.c_uint64, ctypes.c_size_t], ctypes.c_void_p

name_buffer = _library.parity_name_buffer
name_buffer.argtypes, name_buffer.restype = [ctypes.c_uint64, ctypes.c_char_p, ctypes.c_size_t], None

add_view = _library.parity_add_view
add_view.argtypes, add_view.restype = [ctypes.c_uint64, ctypes.c_size_t], None

forget_views = _library.parity_forget_views
forget_views.argtypes, forget_views.restype = [], None

used_bytes = _library.parity_used_bytes
used_bytes.argtypes, used_bytes.restype = [], ctypes.c_size_t

peak_bytes = _library.parity_peak_bytes
peak_bytes.argtypes, peak_bytes.restype = [ctypes.c_bool], ctypes.c_size_t

lacks = _library.parity_lacks
lacks.argtypes, lacks.restype = [ctypes.c_char_p], None

ran_on_cpu = _library.parity_ran_on_cpu
ran_on_cpu.argtypes, ran_on_cpu.restype = [ctypes.c_char_p], None
