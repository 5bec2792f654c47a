// Each thread stores one aligned vector of out, and loads its inputs with the widest accesses that
// they allow.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/gemm/gated_activate.hpp"
#include "core/activation_math.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class Input, class Out>
__global__ void __launch_bounds__(block_threads)
    gated_activate(const __grid_constant__ GatedActivateParams params) {
  using Real = Accumulator<Out>;
  constexpr int count = per_vector<Out>;
  const auto& data = params.data;
  const auto& spans = params.spans;
  const auto& columns = params.columns;
  const std::int64_t chunks = params.rows.count * params.chunks_per_row.value;
  const std::int64_t size = columns.size.value;
  pdl_wait_and_trigger();
  for (std::int64_t chunk = global_thread_index(); chunk < chunks; chunk += grid_threads()) {
    std::int64_t row_index = chunk;
    std::int64_t first = params.chunks_per_row.divmod(row_index) * count;
    const GatedOperands<std::int64_t> row = params.rows.offsets(row_index);
    Out* const out = static_cast<Out*>(data.out) + row.out;
    if (columns.strides.out == 1) first -= reinterpret_cast<std::uintptr_t>(out) % 16 / sizeof(Out);

    const ChunkLoad<Input, count> x{static_cast<const Input*>(data.x) + row.x, columns.strides.x,
                                    first, size, spans.x};
    const ChunkLoad<Input, count> gate{static_cast<const Input*>(data.gate) + row.gate,
                                       columns.strides.gate, first, size, spans.gate};
    const auto add_up = [&](const Chunk<Input, count>& input, const void* bias, std::int64_t start,
                            std::int64_t stride, const Span& span, Real(&sums)[count]) {
#pragma unroll
      for (int i = 0; i < count; ++i) sums[i] = static_cast<Real>(input.values[i]);
      // Only a product's accumulators come with biases.
      if constexpr (std::is_same_v<Input, Real>) {
        if (bias == nullptr) return;
        const Chunk<Out, count> addends =
            ChunkLoad<Out, count>{static_cast<const Out*>(bias) + start, stride, first, size, span}
                .get();
#pragma unroll
        for (int i = 0; i < count; ++i) sums[i] += static_cast<Real>(addends.values[i]);
      }
    };
    Real values[count];
    Real gates[count];
    add_up(x.get(), data.bias, row.bias, columns.strides.bias, spans.bias, values);
    add_up(gate.get(), data.gate_bias, row.gate_bias, columns.strides.gate_bias, spans.gate_bias,
           gates);
    activate_all<sizeof(Out) == 2>(params.activation, static_cast<Real>(params.parameter), gates,
                                   count, gates);
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] *= gates[i];
    store_chunk(narrowed<Out>(values), out, columns.strides.out, first, size);
  }
}

template <class Input, class Out>
cudaError_t launch_gated_activate(const GatedActivateParams& params, const Target& target,
                                  cudaStream_t stream) {
  return launch(gated_activate<Input, Out>,
                grid_for_threads(params.rows.count * params.chunks_per_row.value), 0, target,
                stream, params);
}

}  // namespace

Launcher<GatedActivateParams> gated_activate_launcher(DType input, DType out) {
  return with_real_type(out, [&](auto element) -> Launcher<GatedActivateParams> {
    using Out = decltype(element);
    return input == out ? launch_gated_activate<Out, Out>
                        : launch_gated_activate<Accumulator<Out>, Out>;
  });
}

}  // namespace gemmet::detail::cuda::kernels
