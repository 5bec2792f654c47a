#pragma once

/// For arithmetic that the CPU's loops and the GPU's kernels share.
#ifdef __CUDACC__
#define GEMMET_INLINE __host__ __device__ __forceinline__
#else
#define GEMMET_INLINE [[gnu::always_inline]] inline
#endif
