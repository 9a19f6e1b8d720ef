// Sums 1,000 numbers. Its argument chooses a fault.

#include <cstdio>
#include <cstring>

__constant__ float scale;

__global__ void sum(const float *x, float *total, int count, bool waits) {
    __shared__ float parts[64];
    parts[threadIdx.x] = 0;
    for (int at = threadIdx.x; at < count; at += 64) parts[threadIdx.x] += x[at];
    if (waits) __syncthreads();
    if (threadIdx.x == 0) for (float part : parts) *total += scale * part;
}

int main(int, char **arguments) {
    const auto has = [&](const char *fault) { return !std::strcmp(arguments[1], fault); };
    float ones[1000], two = 2, *x, *total;
    for (float &one : ones) one = 1;
    cudaMalloc(&x, sizeof ones);
    cudaMallocManaged(&total, sizeof *total);
    *total = 0;
    cudaMemcpy(x, ones, sizeof ones, cudaMemcpyHostToDevice);
    cudaMemcpyToSymbol(scale, &two, sizeof two);
    if (has("freed")) cudaFree(x);
    if (has("array")) {
        cudaArray_t array;
        cudaChannelFormatDesc format = {32, 0, 0, 0, cudaChannelFormatKindFloat};
        cudaMallocArray(&array, &format, 8);
    }
    sum<<<1, 64>>>(x, total, 1000 + has("overrun"), !has("race"));
    if (cudaDeviceSynchronize()) std::puts("the kernel failed");
    std::printf("the sum is %g\n", *total);
}
