#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"
#include "backends/cuda/kernels/outer_product.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// A thread has the same place in this many lines.
constexpr int lines_each = 4;

template <class Input, class Out>
__global__ void __launch_bounds__(block_threads)
    outer_product(const __grid_constant__ OuterProduct work) {
  const Formula& formula = work.formula;
  int group = static_cast<int>((blockIdx.x * block_threads) + threadIdx.x);
  const int place = work.length.take(group);
  const int first = group * lines_each;
  const auto offset = [&](auto pick, int line) {
    return (place * pick(work.along)) + (min(first + line, work.lines - 1) * pick(work.across));
  };
  const auto load = [&](auto element, auto pick) {
    Chunk<decltype(element), lines_each> chunk;
#pragma unroll
    for (int line = 0; line < lines_each; ++line) {
      chunk.values[line] =
          static_cast<const decltype(element)*>(pick(formula.data))[offset(pick, line)];
    }
    return chunk;
  };
  const auto of_out = [](const auto& each) { return each.out; };

  wait_for_earlier_kernels();
  if (first >= work.lines) return;
  const auto a = load(Input{}, [](const auto& each) { return each.a; });
  const auto b = load(Input{}, [](const auto& each) { return each.b; });
  // Started now, so that it does not wait for a and b.
  Chunk<Out, lines_each> earlier{};
  if (!equals(value_of<Wide<Out>>(formula.beta), 0)) earlier = load(Out{}, of_out);
  Wide<Input> values[lines_each];
#pragma unroll
  for (int line = 0; line < lines_each; ++line) {
    values[line] =
        widened(a.values[line], formula.conjugate.a) * widened(b.values[line], formula.conjugate.b);
  }
  apply_formula(formula, values, [&](auto pick) {
    return pick(Each<bool>{false, false, false, false, true}) ? earlier : load(Out{}, pick);
  });
#pragma unroll
  for (int line = 0; line < lines_each; ++line) {
    if (first + line < work.lines) {
      static_cast<Out*>(formula.data.out)[offset(of_out, line)] = static_cast<Out>(values[line]);
    }
  }
}

struct PickOuterProduct {
  template <class Input, class Out>
  static Launcher<OuterProduct> of() {
    return [](const OuterProduct& work, const Target& target, cudaStream_t stream) {
      const std::int64_t threads = work.length.value * ((work.lines + lines_each - 1) / lines_each);
      return launch(outer_product<Input, Out>,
                    grid_for((threads + block_threads - 1) / block_threads), 0, target, stream,
                    work);
    };
  }
};

}  // namespace

Launcher<OuterProduct> outer_product_launcher(DType input, DType out) {
  return with_types<PickOuterProduct>(input, out);
}

}  // namespace gemmet::detail::cuda::kernels
