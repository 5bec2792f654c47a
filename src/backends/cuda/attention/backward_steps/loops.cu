#include "backends/cuda/attention/backward_steps/loops.hpp"
#include "backends/cuda/attention/backward_steps/warp.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

using Job = attention_loops::Params::Job;

using Warp = LoopsWarp<4>;
using WarpLoops = attention_loops::Loops<Warp>;

/// Whether a survey has nothing to do for a row but write its scale of 1, which this then does.
__device__ bool is_ordinary_row(const attention_loops::Params& params, std::int64_t row) {
  const attention_loops::Array& logsumexp = params.logsumexp;
  const std::int64_t of_head = row / logsumexp.sizes[2];
  const std::int64_t batch = of_head / logsumexp.sizes[1];
  const auto offset_in = [&](const attention_loops::Array& array) {
    return array.at(batch, of_head - (batch * logsumexp.sizes[1]),
                    row - (of_head * logsumexp.sizes[2]));
  };
  const double huge =
      logsumexp.dtype == DType::f64 ? huge_logsumexp<double> : huge_logsumexp<float>;
  if (fabs(Warp::load(logsumexp, offset_in(logsumexp))) >= huge) return false;
  Warp::store(params.row_scale, offset_in(params.row_scale), 1);
  return true;
}

/// A warp takes `width` tasks. More than one are rows of a survey, which its lanes first screen.
__global__ void __launch_bounds__(block_threads)
    run_attention_loops(const __grid_constant__ AttentionLoopsParams params, Job job,
                        std::int64_t tasks, int width) {
  pdl_wait_and_trigger();
  const Warp warp{params.fault};
  WarpLoops loops{params, warp};
  for (std::int64_t first = global_thread_index() / Warp::lanes * width; first < tasks;
       first += grid_threads() / Warp::lanes * width) {
    const std::int64_t own = first + Warp::lane();
    const bool is_left =
        Warp::lane() < width && own < tasks && (width == 1 || !is_ordinary_row(params, own));
    for (unsigned left = __ballot_sync(~0U, is_left); left != 0; left &= left - 1) {
      loops.run(job, first + __ffs(static_cast<int>(left)) - 1);
    }
  }
}

}  // namespace

cudaError_t launch_attention_loops(const AttentionLoopsParams& params, const Target& target,
                                   cudaStream_t stream) {
  for (int number = 0; number < attention_loops::job_count; ++number) {
    const auto job = static_cast<Job>(number);
    const std::int64_t tasks = params.tasks(job, WarpLoops::columns);
    if (tasks == 0) continue;
    // As few as fill the device, since a warp surveys the rows that need it one after another.
    const auto width = static_cast<int>(
        std::clamp<std::int64_t>(tasks / (32 * target.multiprocessors), 2, Warp::lanes));
    const int warp_tasks = job == Job::survey && !params.page_table ? width : 1;
    const cudaError_t status =
        launch(run_attention_loops, grid_for_threads(tasks * Warp::lanes, warp_tasks), 0, target,
               stream, params, job, tasks, warp_tasks);
    if (status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

}  // namespace gemmet::detail::cuda::kernels
