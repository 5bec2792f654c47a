#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/outer_product.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// A thread computes the same column of this many rows.
constexpr int rows_per_thread = 4;

template <class Input, class Out>
__global__ void __launch_bounds__(block_threads)
    outer_product(const __grid_constant__ OuterProductParams params) {
  const Epilogue& epilogue = params.epilogue;
  const auto& columns = params.column_strides;
  const auto& rows = params.row_strides;
  int group = static_cast<int>((blockIdx.x * block_threads) + threadIdx.x);
  const int column = params.columns.divmod(group);
  const int first_row = group * rows_per_thread;
  const auto offset = [&](std::int64_t column_stride, std::int64_t row_stride, int i) {
    return (column * column_stride) + (min(first_row + i, params.rows - 1) * row_stride);
  };
  const auto load = [&](auto element, const void* data, std::int64_t column_stride,
                        std::int64_t row_stride) {
    using T = decltype(element);
    Chunk<T, rows_per_thread> chunk;
#pragma unroll
    for (int i = 0; i < rows_per_thread; ++i) {
      chunk.values[i] = static_cast<const T*>(data)[offset(column_stride, row_stride, i)];
    }
    return chunk;
  };
  const auto load_addend = [&](auto select) {
    return load(Out{}, select(epilogue.data), select(columns.addends), select(rows.addends));
  };

  pdl_wait_and_trigger();
  if (first_row >= params.rows) return;
  const auto a = load(Input{}, params.a, columns.a, rows.a);
  const auto b = load(Input{}, params.b, columns.b, rows.b);
  // Issued now, so that its latency overlaps that of a and b.
  Chunk<Out, rows_per_thread> old_out{};
  if (!equals(value_of<Accumulator<Out>>(epilogue.beta), 0)) old_out = load_addend(SelectOut{});
  Accumulator<Input> values[rows_per_thread];
#pragma unroll
  for (int i = 0; i < rows_per_thread; ++i) {
    values[i] =
        widened(a.values[i], params.conjugates_a) * widened(b.values[i], params.conjugates_b);
  }
  apply_epilogue(epilogue, values, [&](auto select) {
    return std::is_same_v<decltype(select), SelectOut> ? old_out : load_addend(select);
  });
#pragma unroll
  for (int i = 0; i < rows_per_thread; ++i) {
    if (first_row + i < params.rows) {
      static_cast<Out*>(epilogue.data.out)[offset(columns.addends.out, rows.addends.out, i)] =
          static_cast<Out>(values[i]);
    }
  }
}

struct OuterProductDispatch {
  template <class Input, class Out>
  static Launcher<OuterProductParams> of() {
    return [](const OuterProductParams& params, const Target& target, cudaStream_t stream) {
      const std::int64_t threads =
          params.columns.value * ((params.rows + rows_per_thread - 1) / rows_per_thread);
      return launch(outer_product<Input, Out>, grid_for_threads(threads), 0, target, stream,
                    params);
    };
  }
};

}  // namespace

Launcher<OuterProductParams> outer_product_launcher(DType input, DType out) {
  return with_types<OuterProductDispatch>(input, out);
}

}  // namespace gemmet::detail::cuda::kernels
