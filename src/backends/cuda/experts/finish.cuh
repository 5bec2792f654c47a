#pragma once

// The epilogue of every kernel and tile shape, so a row's bits depend on neither its tile nor out's
// layout. The sums pass through shared memory, which transposes them and pairs a gate's with w's.

#include "backends/cuda/experts/product.hpp"
#include "backends/cuda/experts/rows.cuh"

namespace gemmet::detail::cuda::kernels::experts {

/// Of a row of sums, which has a tile's lines. The padding avoids bank conflicts.
inline constexpr int sums_pitch = tile_lines + 4;
/// The sums have room for a multiple of this many rows.
inline constexpr int finish_rows = 64;

/// For a block's first `block_threads` threads, each of which takes a quad of a tile's outputs.
template <class Real>
class Finisher {
 public:
  /// `column` is the tile's first output.
  __device__ __forceinline__ Finisher(const Product& product, std::int64_t column)
      : product_(product),
        quads_log_(product.is_gated ? 4 : 5),
        line_(quad * (threadIdx.x & ((1 << quads_log_) - 1))),
        column_(column + line_),
        count_(quad_count(column_, product.n)) {}

  __device__ __forceinline__ void load_biases(std::int64_t group) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      // Adding -0 changes no sum.
      biases_[side] = {{-Real{0}, -Real{0}, -Real{0}, -Real{0}}};
      const Rows& bias = product_.sides[side].bias;
      if (bias.data != nullptr && count_ > 0) {
        biases_[side] = load_quad<Real>(bias, group, column_, count_);
      }
    }
  }

  __device__ __forceinline__ void finish(const Real* sums, std::int64_t first_row, int rows) const {
    const int step = block_threads >> quads_log_;
#pragma unroll 1
    for (int row = threadIdx.x >> quads_log_; row < rows; row += batch * step) {
      const auto biased = [&](int side, int i) {
        auto own = *reinterpret_cast<const Quad<Real>*>(sums + ((row + (i * step)) * sums_pitch) +
                                                        (side * side_lines) + line_);
#pragma unroll
        for (int j = 0; j < quad; ++j) {
          own.values[j] = rounded_sum(own.values[j], biases_[side].values[j]);
        }
        return own;
      };
      Real values[batch * quad];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const Quad<Real> own = biased(0, i);
#pragma unroll
        for (int j = 0; j < quad; ++j) values[(quad * i) + j] = own.values[j];
      }
      if (product_.activation != ActivationKind::identity) activate(values);
      if (product_.is_gated) {
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          const Quad<Real> factors = biased(1, i);
#pragma unroll
          for (int j = 0; j < quad; ++j) values[(quad * i) + j] *= factors.values[j];
        }
      }
      store_quads(product_.out, first_row + row, step, rows - row, column_, count_, values);
    }
  }

  /// For the rows past the last end.
  __device__ __forceinline__ void zero(std::int64_t first_row, int rows) const {
    const Real zeros[quad] = {};
#pragma unroll 1
    for (int row = threadIdx.x >> quads_log_; row < rows; row += block_threads >> quads_log_) {
      store_quads(product_.out, first_row + row, 1, 1, column_, count_, zeros);
    }
  }

 private:
  /// The rows that a thread takes at once, which share the branches on the activation and dtype.
  static constexpr int batch = 4;

  __device__ __forceinline__ void activate(Real (&values)[batch * quad]) const {
    const auto parameter = static_cast<Real>(product_.activation_parameter);
    if constexpr (sizeof(Real) == 4) {
      if (product_.out.dtype != DType::f32) {
        return activate_all<true>(product_.activation, parameter, values, batch * quad, values);
      }
    }
    // The exact functions are long, so they get few copies, past which the values rotate.
    constexpr int copies = sizeof(Real) == 4 ? quad : 1;
#pragma unroll 1
    for (int done = 0; done < batch * quad; done += copies) {
      Real first[copies];
#pragma unroll
      for (int i = 0; i < copies; ++i) first[i] = values[i];
      activate_all(product_.activation, parameter, first, copies, first);
#pragma unroll
      for (int i = copies; i < batch * quad; ++i) values[i - copies] = values[i];
#pragma unroll
      for (int i = 0; i < copies; ++i) values[(batch * quad) - copies + i] = first[i];
    }
  }

  const Product& product_;
  int quads_log_;
  int line_;
  std::int64_t column_;
  int count_;
  Quad<Real> biases_[2];
};

}  // namespace gemmet::detail::cuda::kernels::experts
