#include "backends/cuda/attention/backward_steps/loops.hpp"
#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

using attention_loops::Array;
using Job = attention_loops::Params::Job;

struct Warp {
  static constexpr int lanes = 32;
  static constexpr int lane_columns = 4;

  __device__ static int lane() { return threadIdx.x % lanes; }
  __device__ static double sum(double value) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(~0U, value, distance);
    }
    return value;
  }
  __device__ static double load(const Array& array, std::int64_t at) {
    if (array.dtype == DType::f64) return static_cast<const double*>(array.data)[at];
    return real_of(load_bits(array.data, at, array.dtype), array.dtype);
  }
  __device__ static void store(const Array& array, std::int64_t at, double value) {
    if (array.dtype == DType::f64) {
      static_cast<double*>(array.data)[at] = value;
    } else {
      store_real(array.data, at, array.dtype, static_cast<float>(value));
    }
  }
  __device__ void report(BadIndex which) const { fault.report(which); }

  IndexFault fault;
};

using WarpLoops = attention_loops::Loops<Warp>;

__global__ void __launch_bounds__(block_threads)
    run_attention_loops(const __grid_constant__ AttentionLoopsParams params, Job job,
                        std::int64_t tasks) {
  pdl_wait_and_trigger();
  const Warp warp{params.fault};
  for (std::int64_t task = global_thread_index() / Warp::lanes; task < tasks;
       task += grid_threads() / Warp::lanes) {
    WarpLoops{params, warp}.run(job, task);
  }
}

}  // namespace

cudaError_t launch_attention_loops(const AttentionLoopsParams& params, const Target& target,
                                   cudaStream_t stream) {
  for (int number = 0; number < attention_loops::job_count; ++number) {
    const auto job = static_cast<Job>(number);
    const std::int64_t tasks = params.tasks(job, WarpLoops::columns);
    if (tasks == 0) continue;
    const cudaError_t status = launch(run_attention_loops, grid_for_threads(tasks * Warp::lanes), 0,
                                      target, stream, params, job, tasks);
    if (status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

}  // namespace gemmet::detail::cuda::kernels
