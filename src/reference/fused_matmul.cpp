#include "reference/fused_matmul.hpp"

#include <algorithm>

#include "reference/layers.hpp"
#include "reference/packed.hpp"

namespace gemmet::reference {
namespace {

/// Stands for an out of the accumulators' dtype, which is never read.
ConstView accumulator_for(DType input) {
  static constexpr double zero = 0;
  return {Device::cpu(), &zero, sizeof zero,
          Layout{input == DType::f64 ? DType::f64 : DType::f32, {}}};
}

/// The product of two accumulators, stored as `dtype`.
Expected gated(const Expected& gate, const Expected& x, DType dtype) {
  const Format working = format_of(accumulator_for(dtype).dtype());
  const double value = gate.value.real() * x.value.real();
  if (gate.tolerance == 0 && x.tolerance == 0) return exactly(rounded(value, working), dtype);
  const double error = (size_of(gate.value) * x.tolerance) + (size_of(x.value) * gate.tolerance) +
                       (gate.tolerance * x.tolerance) + (working.roundoff * std::abs(value));
  const Format stored = format_of(dtype);
  return {value, error + (stored.roundoff * (std::abs(value) + error + stored.least_normal))};
}

/// What a norm's result is once it is stored, and how far from that its other roundings lie.
Expected as_stored(const Expected& result, DType dtype) {
  const Format format = format_of(dtype);
  const double value = result.value.real();
  if (!std::isfinite(value)) return {value};
  const double error = result.tolerance - (format.roundoff * std::abs(value));
  const double nearest = rounded(value, format);
  return {nearest, std::max(rounded(value + error, format) - nearest,
                            nearest - rounded(value - error, format))};
}

}  // namespace

void FusedMatmul::load_row(const Dims& first) {
  row_index_ = first;
  row_.clear();
  if (const std::optional<InputNorm>& given = options_.norm) {
    const LayerNormOptions options{
        .scale = given->scale, .bias = given->bias, .epsilon = given->epsilon};
    for (const Expected& result : norm(a_, options, given->centred, first).values) {
      row_.push_back(as_stored(result, a_.dtype()));
    }
    return;
  }
  for (Dims at = first; at[-1] < a_.shape()[-1]; ++at[-1]) row_.push_back({read(a_, at)});
}

Expected FusedMatmul::product(const Matrix& matrix, const ConstView& out,
                              const MatmulOptions& epilogue, const Dims& index) const {
  InexactSum sum;
  if (matrix.dense) {
    Dims top = index;
    top[-2] = 0;
    std::int64_t offset = offset_in(*matrix.dense, top);
    for (const Expected& factor : row_) {
      sum.add(factor, {element(*matrix.dense, offset)});
      offset += matrix.dense->strides()[-2];
    }
  } else {
    const std::span<const Expected> weights = matrix.packed(index[-1]);
    for (std::size_t i = 0; i < row_.size(); ++i) sum.add(row_[i], weights[i]);
  }
  return apply_epilogue(sum.total(), a_.dtype(), out, epilogue, index, index);
}

Expected FusedMatmul::operator()(const Dims& index) {
  Dims first = a_.shape();
  const int lacked = index.size() - first.size();
  for (int dim = 0; dim < first.size(); ++dim) {
    first[dim] = first[dim] == 1 ? 0 : index[lacked + dim];
  }
  first[-1] = 0;
  if (first != row_index_) load_row(first);
  if (!gate_.dense && !gate_.packed) return product(b_, out_, options_, index);

  const ConstView sums = accumulator_for(a_.dtype());
  MatmulOptions of_gate = options_;
  of_gate.bias = options_.gate_bias;
  MatmulOptions of_b = options_;
  of_b.activation = Activation::identity();
  return gated(product(gate_, sums, of_gate, index), product(b_, sums, of_b, index), out_.dtype());
}

Expected gated_activate(const ConstView& x, const ConstView& gate, Activation activation,
                        const Dims& index) {
  const double input = read(gate, index).real();
  Expected activated{activate(activation, input)};
  if (activation.kind() > ActivationKind::relu && std::isfinite(input)) {
    activated.tolerance =
        4 / exact_limit(x.dtype()) * (1 + std::abs(input) + size_of(activated.value));
  }
  return gated(activated, {read(x, index)}, x.dtype());
}

}  // namespace gemmet::reference
