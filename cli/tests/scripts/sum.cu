// Sums 1,000 numbers, of which every hundredth is 0. Its argument chooses a fault.

#include <cstdio>
#include <cstring>

__constant__ float scale;
__managed__ int launches;
__global__ void sum(const float *x, float *total, int count, bool waits) {
    __shared__ float parts[64];
    parts[threadIdx.x] = 0;
    for (int at = threadIdx.x; at < count; at += 64) parts[threadIdx.x] += x[at];
    if (waits) __syncthreads();
    if (threadIdx.x == 0) for (float part : parts) *total += scale * part;
    if (threadIdx.x == 0) launches += 1;
}

int main(int, char **arguments) {
    const auto has = [&](const char *fault) { return !std::strcmp(arguments[1], fault); };
    float ones[1000], two = 2, *x, *total;
    for (float &one : ones) one = 1;
    cudaMalloc(&x, sizeof ones);
    cudaMallocManaged(&total, sizeof *total);
    *total = 0;
    cudaHostRegister(ones, sizeof ones, 0);
    cudaMemcpy(x, ones, sizeof ones, has("direction") ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice);
    cudaMemset2D(x, 400, 0, 4, 10);
    cudaMemcpyToSymbol(scale, &two, sizeof two);
    if (has("freed")) cudaFree(x);
    if (has("pinned")) cudaFreeHost(x);
    if (has("reset")) cudaDeviceReset();
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    if (has("stream")) cudaStreamDestroy(stream);
    if (has("array")) {
        cudaArray_t array;
        cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
        cudaMallocArray(&array, &format, 8);
        return cudaFreeArray(array), 0;
    }
    sum<<<1, 64, 0, stream>>>(x, total, 1000 + has("overrun"), !has("race"));
    if (cudaDeviceSynchronize()) return std::puts("the kernel failed");
    std::printf("the sum is %g after %d launch\n", *total, launches);
}
