#pragma once

// The reference for the elementwise operations, pooling, softmax and norms. All views and scalars
// are on the host.

#include <gemmet/elementwise.hpp>
#include <gemmet/norm.hpp>
#include <gemmet/pool.hpp>
#include <gemmet/softmax.hpp>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

/// What `copy` makes of a value, exactly.
Expected converted(Value value, DType to);
/// `out` holds what it did before the call.
Expected activate(const ConstView& x, Activation activation, const ConstView& out,
                  const ActivateOptions& options, const Dims& index);

struct Maximum {
  Expected value;
  std::int64_t index = -1;
};
Maximum max_pool(const ConstView& x, const Dims& window, const MaxPoolOptions& options,
                 const Dims& index);
Expected avg_pool(const ConstView& x, const Dims& window, const AvgPoolOptions& options,
                  const Dims& index);

/// How many leading entries of the row that `index` lies in are not masked.
std::int64_t unmasked(const ConstView& x, const SoftmaxOptions& options, int axis,
                      const Dims& index);
/// The whole row that `index` lies in.
std::vector<Expected> softmax(const ConstView& x, const SoftmaxOptions& options, bool is_log,
                              const Dims& index);

struct RowMoments {
  long double mean;
  long double variance;
};
/// Subtracts the row's mean, which is taken as 0 if it is not centred.
RowMoments centre_row(std::vector<long double>& values, bool is_centred);

struct NormalisedRow {
  /// In row-major order.
  std::vector<Expected> values;
  Expected mean;
  Expected inverse_deviation;
};
/// layer_norm, or if it is not centred, rms_norm.
NormalisedRow norm(const ConstView& x, const LayerNormOptions& options, bool is_centred,
                   const Dims& index);
Expected batch_norm(const ConstView& x, const ConstView& mean, const ConstView& variance,
                    const BatchNormOptions& options, const Dims& index);

}  // namespace gemmet::reference
