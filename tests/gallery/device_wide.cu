// CUB's algorithms for a whole device. Their blocks wait for each other's partial results.

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

// CUB first says how much working memory it needs.
template <class Algorithm> cudaError_t with_storage(Algorithm run) {
    size_t bytes = 0;
    void *storage = nullptr;
    run(storage, bytes);
    cudaMalloc(&storage, bytes);
    const cudaError_t error = run(storage, bytes);
    cudaFree(storage);
    return error;
}

cudaError_t scan_and_sort(const long *x, long *sums, long *sorted, int n) {
    const auto scan = [&](void *storage, size_t &bytes) { return cub::DeviceScan::InclusiveSum(storage, bytes, x, sums, n); };
    const auto sort = [&](void *storage, size_t &bytes) { return cub::DeviceRadixSort::SortKeys(storage, bytes, x, sorted, n); };
    const cudaError_t error = with_storage(scan);
    return error ? error : with_storage(sort);
}
