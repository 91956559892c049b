// An ordinary CUDA program. Module.from_file takes its kernel, and leaves main() out.
#include <cstdio>

__global__ void axpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

int main() {
    const int n = 1000;
    float *x, *y;
    cudaMallocManaged(&x, n * sizeof(float));
    cudaMallocManaged(&y, n * sizeof(float));
    for (int i = 0; i < n; i++) x[i] = y[i] = 1;
    axpy<<<(n + 255) / 256, 256>>>(2, x, y, n);
    cudaDeviceSynchronize();
    std::printf("%g\n", y[0]);
}
