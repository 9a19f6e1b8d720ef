// Lets a host function be called with an array of pointers to its arguments.

#include <type_traits>
#include <utility>

namespace parity {

template <class R, class... Ts, std::size_t... AT>
int call(R (*function)(Ts...), void **arguments, std::index_sequence<AT...>) {
    const auto run = [&] { return function(static_cast<Ts>(*static_cast<std::remove_reference_t<Ts> *>(arguments[AT]))...); };
    if constexpr (std::is_same_v<R, cudaError_t>) {
        if (const cudaError_t error = run()) return error;
    } else {
        run();
    }
    return cudaGetLastError();
}

template <class R, class... Ts> int call(R (*function)(Ts...), void **arguments) {
    return call(function, arguments, std::index_sequence_for<Ts...>());
}

}

#ifdef PARITY_EMULATOR
// The layout of `cudaDeviceProp` changes from version to version, so it is filled here, where the
// toolkit's own header declares it, and not in the emulator's runtime library.
extern "C" cudaError_t cudaGetDeviceProperties(cudaDeviceProp *all, int device) {
    const auto get = [&](cudaDeviceAttr attribute) {
        int value;
        cudaDeviceGetAttribute(&value, attribute, device);
        return value;
    };
    *all = {"tensor-parity emulator"};
    all->totalGlobalMem = std::size_t(4) << 30;
    all->major = get(cudaDevAttrComputeCapabilityMajor);
    all->minor = get(cudaDevAttrComputeCapabilityMinor);
    all->multiProcessorCount = get(cudaDevAttrMultiProcessorCount);
    all->warpSize = get(cudaDevAttrWarpSize);
    all->maxThreadsPerBlock = get(cudaDevAttrMaxThreadsPerBlock);
    all->maxThreadsPerMultiProcessor = get(cudaDevAttrMaxThreadsPerMultiProcessor);
    all->maxBlocksPerMultiProcessor = get(cudaDevAttrMaxBlocksPerMultiprocessor);
    for (int axis = 0; axis < 3; axis++) {
        all->maxThreadsDim[axis] = get(cudaDeviceAttr(cudaDevAttrMaxBlockDimX + axis));
        all->maxGridSize[axis] = get(cudaDeviceAttr(cudaDevAttrMaxGridDimX + axis));
    }
    all->sharedMemPerBlock = get(cudaDevAttrMaxSharedMemoryPerBlock);
    all->sharedMemPerBlockOptin = get(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    all->sharedMemPerMultiprocessor = get(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    all->reservedSharedMemPerBlock = get(cudaDevAttrReservedSharedMemoryPerBlock);
    all->regsPerBlock = get(cudaDevAttrMaxRegistersPerBlock);
    all->regsPerMultiprocessor = get(cudaDevAttrMaxRegistersPerMultiprocessor);
    all->totalConstMem = get(cudaDevAttrTotalConstantMemory);
    all->l2CacheSize = get(cudaDevAttrL2CacheSize);
    all->unifiedAddressing = get(cudaDevAttrUnifiedAddressing);
    all->cooperativeLaunch = get(cudaDevAttrCooperativeLaunch);
    all->clusterLaunch = get(cudaDevAttrClusterLaunch);
    return cudaSuccess;
}
#endif
