// The row norms and their gradients on contiguous rows that are split among any number of blocks.
// Neighbouring blocks take the same columns of different rows, and so share the scale in the cache.
//
// A thread sums its few elements in f32, scaled and centred by their own size and first value. From
// there on the sums are in f64 and about the row's first value, so they need no second pass.

#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/norm/pieces.cuh"
#include "backends/cuda/row_gradient/norm_backward.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class Params>
constexpr bool is_backward = std::is_same_v<Params, NormBackwardParams>;

template <int Width, int Tile>
using TilePieces = Pieces<Width, Tile / block_threads / Width>;

/// What a row's elements are rewritten by. The mean takes two floats, as it may be large.
struct alignas(16) Coefficients {
  /// `value` is the input times `unit`.
  __device__ __forceinline__ float normalised(float value, float unit) const {
    return (fmaf(value, unit == 1 ? prescale : 2 * prescale, -centre) - centre_rest) * factor;
  }
  float prescale;
  float centre;
  float centre_rest;
  float factor;
  float inverse_deviation;
  float mean_gradient;
  float mean_product;
};
static_assert(sizeof(Coefficients) == NormSplit::coefficients_bytes &&
              sizeof(NormSums<double>) == NormSplit::sums_bytes);

__device__ __forceinline__ NormSums<double>* sums_of(const NormSplit& split, int row) {
  return static_cast<NormSums<double>*>(split.workspace) + (std::int64_t{row} * split.blocks);
}
__device__ __forceinline__ Coefficients& coefficients_of(const NormSplit& split, int row) {
  return reinterpret_cast<Coefficients*>(sums_of(split, split.rows))[row];
}

__device__ __forceinline__ FusedNormOffsets start_of(const FusedNormParams& params, int row) {
  return params.layout.rows.offsets(row);
}
__device__ __forceinline__ NormBackwardOffsets start_of(const NormBackwardParams& params, int row) {
  const int rows = static_cast<int>(params.rows.count);
  return advanced(params.groups.offsets(row / rows), params.rows.offsets(row % rows), 1);
}

/// Registers hold too few loads to keep memory busy, so a block's next tile starts towards the
/// cache.
template <int Tile, class Params, class Offsets>
__device__ __forceinline__ void prefetch_tile(const Params& params, const Offsets& start,
                                              int column) {
  column += threadIdx.x * (Tile / block_threads);
  if (column >= params.split.length) return;
  const auto prefetch = [&](const TypedArray& array, std::int64_t first) {
    prefetch_to_l2(static_cast<const char*>(array.data) +
                   ((first + column) * element_bytes(array)));
  };
  prefetch(params.x, start.x);
  if constexpr (is_backward<Params>) prefetch(params.dout, start.dout);
}

__device__ __forceinline__ void assign(float& value, float loaded) { value = loaded; }
__device__ __forceinline__ void increase(float& value, float loaded) { value += loaded; }
__device__ __forceinline__ void multiply(float& value, float loaded) { value *= loaded; }

/// Loads what is normalised, from `column` on. It returns what that was multiplied by: a half if
/// x + residual overflows, and else 1.
template <class Own, class Params, class Offsets>
__device__ __forceinline__ float load_input(const Params& params, const Offsets& start, int column,
                                            const Own& own, typename Own::Values& values) {
  typename Own::Bits xs{};
  typename Own::Bits residuals{};
  own.load(params.x, start.x + column, xs);
  own.load(params.residual, start.residual + column, residuals);
  Own::combine(values, params.x, xs, assign);
  if (params.residual.data == nullptr) return 1;
  typename Own::Values more;
  Own::combine(more, params.residual, residuals, assign);
  bool overflows = false;
  Own::for_both(values, more, [&](float x, float residual) { overflows |= isinf(x + residual); });
  if constexpr (!is_backward<Params>) overflows &= may_halve(params);
  const float unit = overflows ? 0.5F : 1;
  Own::for_both(values, more,
                [&](float& x, float residual) { x = (x * unit) + (residual * unit); });
  if constexpr (!is_backward<Params>) {
    with_type(params.sum.dtype, [&](auto type) {
      Own::for_all(values, [](float& value) { value = static_cast<decltype(type)>(value); });
    });
  }
  return unit;
}

/// What the sums in f64 are about.
template <class Params, class Offsets>
__device__ __forceinline__ double origin_of(const Params& params, const Offsets& start) {
  if (params.is_rms) return 0;
  float first[1][1];
  const float unit = load_input(params, start, 0, Pieces<1, 1>{0, 1, 1}, first);
  return double{first[0][0]} * (unit == 1 ? 1 : 2);
}

template <int Width, class Params>
__global__ void __launch_bounds__(block_threads, is_backward<Params> ? 2 : 4)
    sum_tiles(const __grid_constant__ Params params) {
  using Own = TilePieces<Width, NormSplit::tile>;
  __shared__ NormSums<double> slots[block_threads / 32];
  const NormSplit& split = params.split;
  const int block = blockIdx.x / split.rows;
  const int row = blockIdx.x - (block * split.rows);
  const auto start = start_of(params, row);
  const int columns = split.block_tiles * NormSplit::tile;
  const int end = min(split.length, (block + 1) * columns);
  pdl_wait_and_trigger();
  const double origin = origin_of(params, start);
  NormSums<double> all{};
#pragma unroll 1
  for (int column = block * columns; column < end; column += NormSplit::tile) {
    if (const int next = column + NormSplit::tile; next < end) {
      prefetch_tile<NormSplit::tile>(params, start, next);
    }
    const Own own{static_cast<int>(threadIdx.x), block_threads, end - column};
    [[maybe_unused]] typename Own::Bits douts{};
    [[maybe_unused]] typename Own::Bits scales{};
    if constexpr (is_backward<Params>) own.load(params.dout, start.dout + column, douts);
    typename Own::Values values;
    const float unit = load_input(params, start, column, own, values);
    typename Own::Values gradients{};
    if constexpr (is_backward<Params>) {
      own.load(params.scale, start.scale + column, scales);
      Own::combine(gradients, params.dout, douts, assign);
      Own::combine(gradients, params.scale, scales, multiply);
    }
    float size = 0;
    Own::for_all(values, [&](float value) { size = larger(size, fabsf(value)); });
    const float prescale = unit_for(size);
    const float centre = params.is_rms ? 0 : values[0][0] * prescale;
    NormSums<float> sums{};
    int count = 0;
    own.for_each([&](int slot, int /*at*/) {
      count += Width;
#pragma unroll
      for (int i = 0; i < Width; ++i)
        sums.add(fmaf(values[slot][i], prescale, -centre), gradients[slot][i]);
    });
    const double back = double{__frcp_rn(prescale)} * (unit == 1 ? 1 : 2);
    const double shift = (centre * back) - origin;
    const double terms = params.is_rms ? 0 : sums.terms * back;
    all.terms += terms + (count * shift);
    all.squares += (sums.squares * back * back) + (shift * ((2 * terms) + (count * shift)));
    if constexpr (is_backward<Params>) {
      all.gradients += sums.gradients;
      all.products += (sums.products * back) + (params.is_rms ? 0 : shift * sums.gradients);
    }
  }
  all = RowGroup<false>{block_threads, 1}.all_reduce(all, {}, slots);
  if (threadIdx.x == 0) sums_of(split, row)[block] = all;
}

/// A block takes a row.
template <class Params>
__global__ void __launch_bounds__(block_threads) merge_sums(const __grid_constant__ Params params) {
  __shared__ NormSums<double> slots[block_threads / 32];
  const NormSplit& split = params.split;
  const auto start = start_of(params, blockIdx.x);
  pdl_wait_and_trigger();
  const double origin = origin_of(params, start);
  NormSums<double> all{};
#pragma unroll 4
  for (int block = threadIdx.x; block < split.blocks; block += block_threads) {
    all.add(sums_of(split, blockIdx.x)[block]);
  }
  all = RowGroup<false>{block_threads, 1}.all_reduce(all, {}, slots);
  if (threadIdx.x > 0) return;
  const double shift = all.terms / split.length;
  const double mean = origin + shift;
  const double variance = (all.squares / split.length) - (shift * shift);
  const double deviation = sqrt((variance < 0 ? 0 : variance) + params.epsilon);
  const double inverse = 1 / deviation;
  const float prescale = unit_for(static_cast<float>(fmax(fabs(mean), deviation)));
  const auto centre = static_cast<float>(mean * prescale);
  // Only a constant row's factor may overflow, and its differences are all 0.
  const double factor = deviation > 0 ? fmin(inverse / prescale, double{FLT_MAX}) : inverse;
  const double mean_gradient = params.is_rms ? 0 : all.gradients / split.length;
  const double mean_product = ((all.products / split.length) - (shift * mean_gradient)) * inverse;
  coefficients_of(split, blockIdx.x) = {prescale,
                                        centre,
                                        static_cast<float>((mean * prescale) - centre),
                                        static_cast<float>(factor),
                                        static_cast<float>(inverse),
                                        static_cast<float>(mean_gradient),
                                        static_cast<float>(mean_product)};
  if constexpr (!is_backward<Params>) {
    store_statistics(params, start, static_cast<float>(mean), static_cast<float>(inverse));
  }
}

/// The tiles that were summed last are the likeliest to be in the L2 cache.
__device__ __forceinline__ int reversed_block() { return gridDim.x - 1 - blockIdx.x; }

template <int Width>
__global__ void __launch_bounds__(block_threads, 4)
    write_tiles(const __grid_constant__ FusedNormParams params) {
  using Own = TilePieces<Width, NormSplit::tile>;
  const NormSplit& split = params.split;
  const int row = reversed_block() % split.rows;
  const int column = reversed_block() / split.rows * NormSplit::tile;
  const FusedNormOffsets start = start_of(params, row);
  const Own own{static_cast<int>(threadIdx.x), block_threads, split.length - column};
  pdl_wait_and_trigger();
  const Coefficients coefficients = coefficients_of(split, row);
  typename Own::Values values;
  const float unit = load_input(params, start, column, own, values);
  typename Own::Bits scales{};
  typename Own::Bits biases{};
  own.load(params.scale, start.scale + column, scales);
  own.load(params.bias, start.bias + column, biases);
  own.store(values, params.sum, start.sum + column);
  const float share = share_before_bias(params.bias.data != nullptr);
  Own::for_all(values, [&](float& value) { value = coefficients.normalised(value, unit) * share; });
  Own::combine(values, params.scale, scales, multiply);
  Own::combine(values, params.bias, biases,
               [](float& value, float bias) { value = fmaf(value, 2, bias); });
  own.store(values, params.out, start.out + column);
}

/// A block takes a tile of columns through its part of a group's rows.
template <int Width>
__global__ void __launch_bounds__(block_threads, 2)
    write_gradient_tiles(const __grid_constant__ NormBackwardParams params) {
  using Own = TilePieces<Width, NormSplit::gradient_tile>;
  using Values = typename Own::Values;
  const NormSplit& split = params.split;
  const int items = static_cast<int>(params.groups.count) * params.parts;
  const int item = reversed_block() % items;
  const int column = reversed_block() / items * NormSplit::gradient_tile;
  const int group = item / params.parts;
  const int rows = static_cast<int>(params.rows.count);
  const NormBackwardOffsets first = params.groups.offsets(group);
  const Own own{static_cast<int>(threadIdx.x), block_threads, split.length - column};
  const auto combine = [&](Values& values, const TypedArray& array, std::int64_t start,
                           const auto& use) {
    typename Own::Bits bits{};
    own.load(array, start + column, bits);
    Own::combine(values, array, bits, use);
  };
  pdl_wait_and_trigger();
  Values scales;
  Own::for_all(scales, [](float& scale) { scale = 1; });
  combine(scales, params.scale, first.scale, assign);
  Values dscales{};
  Values dbiases{};
#pragma unroll 1
  for (int row = item - (group * params.parts); row < rows; row += params.parts) {
    if (const int next = row + params.parts; next < rows) {
      prefetch_tile<NormSplit::gradient_tile>(params, advanced(first, params.rows.offsets(next), 1),
                                              column);
    }
    const NormBackwardOffsets start = advanced(first, params.rows.offsets(row), 1);
    const Coefficients coefficients = coefficients_of(split, (group * rows) + row);
    typename Own::Bits bits{};
    own.load(params.dout, start.dout + column, bits);
    Values values;
    const float unit = load_input(params, start, column, own, values);
    Values douts;
    Own::combine(douts, params.dout, bits, assign);
#pragma unroll
    for (int at = 0; at < NormSplit::gradient_tile / block_threads; ++at) {
      const auto of = [&](Values& all) -> float& { return all[at / Width][at % Width]; };
      const float normalised = coefficients.normalised(of(values), unit);
      of(dscales) += of(douts) * normalised;
      of(dbiases) += of(douts);
      of(values) = (((of(douts) * of(scales)) - coefficients.mean_gradient) -
                    (normalised * coefficients.mean_product)) *
                   coefficients.inverse_deviation;
    }
    combine(values, params.dsum, start.dsum, increase);
    own.store(values, params.dx, start.dx + column);
    own.store(values, params.dresidual, start.dresidual + column);
  }
  const auto store = [&](Values& sums, const TypedArray& gradient, std::int64_t start, int which) {
    const bool is_partial = params.partials != nullptr;
    if (!is_partial && params.accumulate) combine(sums, gradient, start, increase);
    own.store(sums, is_partial ? TypedArray{params.partials} : gradient,
              column + (is_partial ? ((2 * std::int64_t{item}) + which) * split.length : start));
  };
  if (params.dscale.data != nullptr) store(dscales, params.dscale, first.dscale, 0);
  if (params.dbias.data != nullptr) store(dbiases, params.dbias, first.dbias, 1);
}

template <int Width, class Params>
cudaError_t launch_split(const Params& params, const Target& target, cudaStream_t stream) {
  const NormSplit& split = params.split;
  cudaError_t status = cudaSuccess;
  const auto then = [&](void (*kernel)(Params), std::int64_t blocks) {
    if (status != cudaSuccess) return;
    status = launch(kernel, static_cast<unsigned>(blocks), 0, target, stream, params);
  };
  then(sum_tiles<Width, Params>, split.rows * split.blocks);
  then(merge_sums<Params>, split.rows);
  if constexpr (is_backward<Params>) {
    then(write_gradient_tiles<Width>,
         params.groups.count * params.parts * divide_up(split.length, NormSplit::gradient_tile));
    return status != cudaSuccess ? status : launch_norm_merge(params, target, stream);
  } else {
    then(write_tiles<Width>, split.rows * divide_up(split.length, NormSplit::tile));
    return status;
  }
}

}  // namespace

Launcher<FusedNormParams> split_norm_launcher(bool has_quads) {
  return has_quads ? launch_split<quad, FusedNormParams> : launch_split<1, FusedNormParams>;
}

Launcher<NormBackwardParams> split_norm_backward_launcher(bool has_quads) {
  return has_quads ? launch_split<quad, NormBackwardParams> : launch_split<1, NormBackwardParams>;
}

}  // namespace gemmet::detail::cuda::kernels
