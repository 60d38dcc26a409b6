#include <cublas_v2.h>
#ifdef USE_CUDNN
#include <cudnn.h>
extern "C" int cudnn_version() { return cudnnGetVersion(); }
#endif

#if __CUDACC_VER_MAJOR__ >= 13
#error "not ported to CUDA 13"
#endif

__global__ void cube(int* value) { *value *= *value * *value; }

extern "C" int cublas_major() {
  int major = 0;
  cublasGetProperty(MAJOR_VERSION, &major);
  return major;
}

extern "C" int cube_on_gpu(int value) {
  int* on_device = nullptr;
  if (cudaMalloc(&on_device, sizeof value) != cudaSuccess) return -1;
  cudaMemcpy(on_device, &value, sizeof value, cudaMemcpyHostToDevice);
  cube<<<1, 1>>>(on_device);
  cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost);
  return value;
}
