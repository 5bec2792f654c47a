// The kernels in which a team of threads takes a group or a channel: the merges, and the whole call
// where there is no scratch.

#include "backends/common/channel_norm/merges.hpp"
#include "backends/cuda/channel_norm/any_element.cuh"
#include "backends/cuda/channel_norm/kernels.hpp"
#include "backends/cuda/common/launch.cuh"
#include "core/activation_derivative.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

using channel_norm::Group;
using channel_norm::Params;
using channel_norm::Sums;

/// A whole block, or a power of two of a warp's lanes.
struct Team : AnyElement {
  __device__ Team(int threads, ChannelActivation given = {}, bool approximates = false)
      : lane(static_cast<int>(threadIdx.x) & (threads - 1)),
        size(threads),
        activation(given),
        is_approximate(approximates) {}

  template <class Visit>
  __device__ __forceinline__ void for_each_task(std::int64_t count, const Visit& visit) const {
    const int shift = __ffs(size) - 1;
    for (std::int64_t task = global_thread_index() >> shift; task < count;
         task += grid_threads() >> shift) {
      visit(task);
    }
  }

  /// A merge starts only once the pass before it has waited for its own inputs. So it waits late,
  /// and lets the next pass start at once.
  __device__ __forceinline__ static void wait_for_partials() { pdl_wait(); }

  __device__ __forceinline__ Sums sum(const Sums& own) const {
    return reduce(own, [](double left, double right) { return left + right; });
  }
  __device__ __forceinline__ double maximum(double own) const {
    return reduce({own, own}, [](double left, double right) { return fmax(left, right); }).first;
  }

  template <class Real>
  __device__ __forceinline__ Real activate(Real z) const {
    const auto parameter = static_cast<Real>(activation.parameter);
    if (sizeof(Real) == 4 && is_approximate) {
      activate_all<sizeof(Real) == 4>(activation.kind, parameter, &z, 1, &z);
    } else {
      activate_all(activation.kind, parameter, &z, 1, &z);
    }
    return z;
  }
  template <class Real>
  __device__ __noinline__ Real gradient(Real z, Real dout) const {
    activation_gradients(activation.kind, static_cast<Real>(activation.parameter), &z, 1, &dout);
    return dout;
  }

  template <class Combine>
  __device__ __forceinline__ Sums reduce(Sums value, const Combine& combine) const {
    const unsigned members = size >= 32 ? ~0U : ((1U << size) - 1) << ((threadIdx.x % 32) - lane);
    for (int distance = min(size, 32) / 2; distance > 0; distance /= 2) {
      value = {combine(value.first, __shfl_xor_sync(members, value.first, distance)),
               combine(value.second, __shfl_xor_sync(members, value.second, distance))};
    }
    if (size <= 32) return value;
    __shared__ Sums warps[block_threads / 32];
    __syncthreads();
    if (lane % 32 == 0) warps[lane / 32] = value;
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < block_threads / 32; ++warp) {
      value = {combine(value.first, warps[warp].first), combine(value.second, warps[warp].second)};
    }
    return value;
  }

  int lane;
  int size;
  ChannelActivation activation;
  /// As the passes are for 16 bits. Batch invariance needs the same results of both.
  bool is_approximate;
};

template <class Real>
__global__ void __launch_bounds__(block_threads)
    merge_moments(const __grid_constant__ Params p, int team_threads) {
  const Team team{team_threads};
  pdl_trigger();
  team.for_each_task(p.sets * p.groups, [&](std::int64_t number) {
    channel_norm::merge_moments<Real>(p, team, Group::numbered(p, number));
  });
}

__global__ void __launch_bounds__(block_threads)
    merge_gradients(const __grid_constant__ Params p, int team_threads) {
  const Team team{team_threads};
  pdl_trigger();
  team.for_each_task(channel_norm::gradient_merge_count(p),
                     [&](std::int64_t task) { channel_norm::merge_gradients(p, team, task); });
}

template <class Real>
__global__ void __launch_bounds__(block_threads)
    whole_groups(const __grid_constant__ Params p, int team_threads, ChannelActivation activation,
                 bool is_for_parameters) {
  const Team team{team_threads, activation, p.x.dtype != DType::f32};
  pdl_wait_and_trigger();
  team.for_each_task(is_for_parameters ? p.shape[1] : p.sets * p.groups, [&](std::int64_t task) {
    if (is_for_parameters) {
      channel_norm::parameter_gradients<Real>(p, team, task);
    } else if (p.dout.data != nullptr) {
      channel_norm::group_gradient<Real>(p, team, Group::numbered(p, task));
    } else {
      channel_norm::normalise_group<Real>(p, team, Group::numbered(p, task));
    }
  });
}

/// Each thread gets a few of a task's `items`, so that its loads are in flight together.
template <class... Parameters, class... Values>
cudaError_t launch_teams(void (*kernel)(Params, int, Parameters...), const Params& p,
                         std::int64_t tasks, std::int64_t items, const Target& target,
                         cudaStream_t stream, const Values&... values) {
  int threads = 1;
  while (threads < 32 && threads < items) threads *= 2;
  if (items > (tasks > 4 * target.multiprocessors ? 1024 : 64)) threads = block_threads;
  return launch(kernel, grid_for_threads(tasks * threads), 0, target, stream, p, threads,
                values...);
}

}  // namespace

cudaError_t launch_channel_merge(channel_norm::Pass pass, const Params& p, const Target& target,
                                 cudaStream_t stream) {
  const std::int64_t items = p.partial_rows * p.group_channels;
  if (pass == channel_norm::Pass::merge_gradients) {
    return launch_teams(merge_gradients, p, channel_norm::gradient_merge_count(p),
                        std::max(items, p.sets * p.partial_rows), target, stream);
  }
  return launch_teams(p.x.dtype == DType::f64 ? merge_moments<double> : merge_moments<float>, p,
                      p.sets * p.groups, items, target, stream);
}

cudaError_t launch_whole_groups(const Params& p, const Target& target, cudaStream_t stream) {
  const auto kernel = p.x.dtype == DType::f64 ? whole_groups<double> : whole_groups<float>;
  // This comes first, as dx may be dout.
  if (p.dscale.data != nullptr || p.dbias.data != nullptr) {
    const cudaError_t status =
        launch_teams(kernel, p, p.shape[1], p.channel_size, target, stream, activation_of(p), true);
    if (status != cudaSuccess) return status;
  }
  if (p.out.data == nullptr && p.dresidual.data == nullptr) return cudaSuccess;
  return launch_teams(kernel, p, p.sets * p.groups, p.channel_size, target, stream,
                      activation_of(p), false);
}

}  // namespace gemmet::detail::cuda::kernels
