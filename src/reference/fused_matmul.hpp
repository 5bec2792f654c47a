#pragma once

// The reference for matmul with a norm or a gate, and for gated_activate. All views and scalars are
// on the host.

#include <functional>
#include <span>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

/// It normalises a row once for all the outputs in that row that are asked for in turn.
class FusedMatmul {
 public:
  /// a and b have two dimensions or more, and `out` holds what it did before the call.
  FusedMatmul(const ConstView& a, const ConstView& b, const ConstView& out,
              const MatmulOptions& options)
      : a_(a), b_{b}, gate_{options.gate}, out_(out), options_(options) {}

  /// The weights of one column of out.
  using Weights = std::function<std::span<const Expected>(std::int64_t)>;
  /// For packed weights. The gate may be empty.
  FusedMatmul(const ConstView& a, const Weights& b, const Weights& gate, const ConstView& out,
              const MatmulOptions& options)
      : a_(a), b_{.packed = b}, gate_{.packed = gate}, out_(out), options_(options) {}

  Expected operator()(const Dims& index);

 private:
  struct Matrix {
    std::optional<ConstView> dense = std::nullopt;
    Weights packed = nullptr;
  };

  void load_row(const Dims& first);
  Expected product(const Matrix& matrix, const ConstView& out, const MatmulOptions& epilogue,
                   const Dims& index) const;

  ConstView a_;
  Matrix b_;
  Matrix gate_;
  ConstView out_;
  MatmulOptions options_;
  std::optional<Dims> row_index_;
  /// As the product takes it. An element has a tolerance if it may be rounded either way.
  std::vector<Expected> row_;
};

Expected gated_activate(const ConstView& x, const ConstView& gate, Activation activation,
                        const Dims& index);

}  // namespace gemmet::reference
