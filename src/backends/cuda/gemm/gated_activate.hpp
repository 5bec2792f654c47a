#pragma once

#include <cstdint>
#include <gemmet/activation.hpp>
#include <gemmet/dtype.hpp>

#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/span.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

template <class T>
struct GatedOperands {
  T x{};
  T gate{};
  T bias{};
  T gate_bias{};
  T out{};
};

/// out = activation(gate + gate_bias) * (x + bias), over rows along out's last dimension.
struct GatedActivateParams {
  /// An absent bias's is null.
  GatedOperands<void*> data;
  GatedOperands<Span> spans;
  Nest<GatedOperands<std::int64_t>> rows;
  NestDim<GatedOperands<std::int64_t>> columns;
  /// The vectors of out that cover a row, wherever it starts.
  Divisor chunks_per_row;
  double parameter = 0;
  ActivationKind activation = ActivationKind::identity;
};

/// `input` is the dtype of x and gate.
Launcher<GatedActivateParams> gated_activate_launcher(DType input, DType out);

}  // namespace gemmet::detail::cuda::kernels
