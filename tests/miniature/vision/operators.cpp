#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
extern "C" const char* success() { return cudaGetErrorName(cudaSuccess); }
#endif

extern "C" int answer();
extern "C" int twice_the_answer() { return 2 * answer(); }
