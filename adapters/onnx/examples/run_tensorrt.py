"""A program for `Command` that runs the model with TensorRT 10 or 11. PyTorch holds the buffers.

The network is strongly typed, so half precision comes from the model's own types. Intermediate values
are requested as extra outputs of the model. With the first argument `tf32`, matrix products may use
TF32, as they do by default in TensorRT.
"""

import sys

import tensorrt as trt
import torch
from safetensors.torch import load_file, save_file

DTYPES = {
    trt.float16: torch.float16,
    trt.bfloat16: torch.bfloat16,
    trt.float32: torch.float32,
    trt.fp8: torch.float8_e4m3fn,
    trt.int8: torch.int8,
    trt.uint8: torch.uint8,
    trt.int32: torch.int32,
    trt.int64: torch.int64,
    trt.bool: torch.bool,
}

*options, model, inputs, outputs = sys.argv[1:]
given = load_file(inputs)
logger = trt.Logger(trt.Logger.WARNING)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
parser = trt.OnnxParser(network, logger)
if not parser.parse_from_file(model):
    sys.exit("\n".join(str(parser.get_error(i)) for i in range(parser.num_errors)))

config, profile = builder.create_builder_config(), builder.create_optimization_profile()
if "tf32" not in options:
    config.clear_flag(trt.BuilderFlag.TF32)
for tensor in map(network.get_input, range(network.num_inputs)):
    # The profile's minimum, optimum and maximum are all set to the actual input.
    if tensor.is_shape_tensor:
        profile.set_shape_input(tensor.name, *3 * [given[tensor.name].flatten().tolist()])
    else:
        profile.set_shape(tensor.name, *3 * [tuple(given[tensor.name].shape)])
config.add_optimization_profile(profile)
plan = builder.build_serialized_network(network, config)
runtime = trt.Runtime(logger)
engine = runtime.deserialize_cuda_engine(plan or sys.exit("TensorRT built no engine"))
context = engine.create_execution_context()

buffers = {}
names = list(map(engine.get_tensor_name, range(engine.num_io_tensors)))
# The inputs come first, since the outputs' shapes follow from them.
for name in sorted(names, key=lambda name: name not in given):
    device = "cpu" if engine.get_tensor_location(name) == trt.TensorLocation.HOST else "cuda"
    if name in given:
        context.set_input_shape(name, tuple(given[name].shape))
    shape, dtype = tuple(context.get_tensor_shape(name)), DTYPES[engine.get_tensor_dtype(name)]
    # An empty tensor needs an address too.
    memory = torch.empty(max(torch.Size(shape).numel(), 1), dtype=dtype, device=device)
    buffers[name] = memory[: torch.Size(shape).numel()].view(shape)
    if name in given:
        buffers[name].copy_(given[name])
    context.set_tensor_address(name, memory.data_ptr())
if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
    sys.exit("TensorRT could not run the engine")
torch.cuda.synchronize()
save_file({name: buffer.cpu() for name, buffer in buffers.items() if name not in given}, outputs)
