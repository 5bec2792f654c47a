#pragma once

// The gradient of a grouped product's epilogue, for the CPU and the GPU. C++17, for nvcc.

#include "core/activation_derivative.hpp"

namespace gemmet::detail {

/// A row is weight * activation(u), or with a gate weight * activation(z) * u.
template <class Real, int Capacity>
struct GroupedRowPiece {
  /// Turns `du` from dout into u's gradient, and fills `dz` if there is a gate. Returns this
  /// piece's addend to the weight's gradient. Without an activation or a gate, only that reads u.
  GEMMET_INLINE Real differentiate(ActivationKind kind, Real parameter, bool is_gated, Real weight,
                                   int count) {
    Real activated[Capacity];
    for (int i = 0; i < count; ++i) {
      if (!is_gated) z[i] = u[i];
      activated[i] = z[i];
    }
    activate_all(kind, parameter, z, count, activated);
    Real dweight = 0;
    for (int i = 0; i < count; ++i) {
      dz[i] = is_gated ? du[i] * u[i] : du[i];
      dweight += dz[i] * activated[i];
      dz[i] *= weight;
    }
    activation_gradients(kind, parameter, z, count, dz);
    for (int i = 0; i < count; ++i) du[i] = is_gated ? du[i] * weight * activated[i] : dz[i];
    return dweight;
  }

  Real u[Capacity];
  Real z[Capacity];
  Real du[Capacity];
  Real dz[Capacity];
};

}  // namespace gemmet::detail
