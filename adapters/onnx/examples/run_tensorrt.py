"""A program for `Command` that runs the model with TensorRT 10, strongly typed. PyTorch holds the buffers."""

import sys

import tensorrt as trt
import torch
from safetensors.torch import load_file, save_file

DTYPES = {
    trt.float16: torch.float16,
    trt.bfloat16: torch.bfloat16,
    trt.float32: torch.float32,
    trt.int64: torch.int64,
    trt.bool: torch.bool,
}

model, inputs, outputs = sys.argv[1:]
logger = trt.Logger(trt.Logger.WARNING)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
parser = trt.OnnxParser(network, logger)
if not parser.parse_from_file(model):
    sys.exit("\n".join(str(parser.get_error(i)) for i in range(parser.num_errors)))
plan = builder.build_serialized_network(network, builder.create_builder_config())
engine = trt.Runtime(logger).deserialize_cuda_engine(plan or sys.exit("TensorRT built no engine"))
context = engine.create_execution_context()

buffers, results = load_file(inputs, device="cuda"), {}
for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
    if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT:
        shape, dtype = tuple(engine.get_tensor_shape(name)), DTYPES[engine.get_tensor_dtype(name)]
        buffers[name] = results[name] = torch.empty(shape, dtype=dtype, device="cuda")
    context.set_tensor_address(name, buffers[name].data_ptr())
if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
    sys.exit("TensorRT could not run the engine")
torch.cuda.synchronize()
save_file(results, outputs)
