#include "backends/cpu/gemm/affine_epilogue.hpp"

#include <limits>

#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/gemm/gemm_form.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr std::int64_t affine_chunk = 256;

/// An operand that is absent, or constant along the rows or across them.
template <class T, class Real>
class VectorOperand {
 public:
  GEMMET_INLINE VectorOperand(const AffineRows& rows, std::byte* OutputOperands<std::byte*>::* data,
                              std::int64_t OutputOperands<std::int64_t>::* place, Real neutral)
      : first_(reinterpret_cast<const T*>(rows.params.data.*data)),
        along_(rows.row.strides.*place),
        across_(rows.across.*place),
        neutral_(neutral) {
    if (first_ != nullptr) first_ += rows.row.offsets.*place;
  }

  GEMMET_INLINE Real of_row(std::int64_t row) const {
    return first_ != nullptr && along_ == 0 ? static_cast<Real>(first_[row * across_]) : neutral_;
  }

  GEMMET_INLINE void of_columns(std::int64_t begin, std::int64_t count, Real* values) const {
    if (first_ == nullptr || along_ == 0) {
      std::fill_n(values, count, neutral_);
    } else {
      for (std::int64_t i = 0; i < count; ++i) values[i] = static_cast<Real>(first_[begin + i]);
    }
  }

 private:
  const T* first_;
  std::int64_t along_;
  std::int64_t across_;
  Real neutral_;
};

template <class Sum, class Out>
GEMMET_INLINE void apply_affine(const AffineRows* given) {
  using Real = Accumulator<Out>;
  using Data = OutputOperands<std::byte*>;
  using Place = OutputOperands<std::int64_t>;
  const AffineRows& rows = *given;
  const VectorOperand<float, Real> a_scale{rows, &Data::a_scale, &Place::a_scale, 1};
  const VectorOperand<float, Real> b_scale{rows, &Data::b_scale, &Place::b_scale, 1};
  // Adding minus 0 changes nothing, not even a sign.
  const VectorOperand<Out, Real> bias{rows, &Data::bias, &Place::bias, Real{-0.0}};
  const Real alpha = scalar_as<Real>(rows.params.alpha);
  const Real least = rows.has_relu ? 0 : -std::numeric_limits<Real>::infinity();
  alignas(64) std::array<std::array<Real, affine_chunk>, 4> columns;
  auto& [a_scales, b_scales, biases, wide] = columns;
  for (std::int64_t begin = 0; begin < rows.row.count; begin += affine_chunk) {
    const std::int64_t count = std::min(affine_chunk, rows.row.count - begin);
    if constexpr (std::is_integral_v<Sum>) {
      a_scale.of_columns(begin, count, a_scales.data());
      b_scale.of_columns(begin, count, b_scales.data());
    }
    bias.of_columns(begin, count, biases.data());
    for (std::int64_t row = 0; row < rows.rows; ++row) {
      const Sum* const sums =
          reinterpret_cast<const Sum*>(rows.accumulators + (row * rows.accumulator_stride)) + begin;
      Out* const out = reinterpret_cast<Out*>(rows.params.data.out) + rows.row.offsets.out +
                       (row * rows.across.out) + begin;
      const Real a_factor = a_scale.of_row(row);
      const Real b_factor = b_scale.of_row(row);
      const Real addend = bias.of_row(row);
      for (std::int64_t i = 0; i < count; ++i) {
        auto value = static_cast<Real>(sums[i]);
        if constexpr (std::is_integral_v<Sum>) {
          value = value * (a_factor * a_scales[i]) * (b_factor * b_scales[i]);
        }
        value = (alpha * value) + (addend + biases[i]);
        value = value < least ? least : value;
        if constexpr (sizeof(Out) == 2) {
          wide[i] = value;
        } else {
          out[i] = value;
        }
      }
      if constexpr (sizeof(Out) == 2) {
        rows.narrow(reinterpret_cast<const std::byte*>(wide.data()), count,
                    reinterpret_cast<std::byte*>(out), 1);
      }
    }
  }
}

template <class Sum>
AffineEpilogue affine_from(DType out) {
  if (out == DType::f32) return dispatch_avx512<apply_affine<Sum, float>>();
  if (out == DType::f16) return dispatch_avx512<apply_affine<Sum, Float16>>();
  return out == DType::bf16 ? dispatch_avx512<apply_affine<Sum, BFloat16>>() : nullptr;
}

void narrow_only(const AffineRows* rows) {
  for (std::int64_t row = 0; row < rows->rows; ++row) {
    const std::int64_t offset = rows->row.offsets.out + (row * rows->across.out);
    rows->narrow(rows->accumulators + (row * rows->accumulator_stride), rows->row.count,
                 rows->params.data.out + (2 * offset), 1);
  }
}

}  // namespace

AffineEpilogue affine_epilogue(const MatmulProblem& problem, int dim) {
  const auto is_vector = [dim](const Operand& operand) {
    return operand.stride(dim) == 0 || (operand.stride(dim) == 1 && operand.stride(-3 - dim) == 0);
  };
  const ActivationKind activation = problem.epilogue.activation.kind();
  // Its FMAs round differently from RowEpilogue, which other layouts take.
  if (problem.batch_invariant || problem.out.stride(dim) != 1 || problem.residual ||
      problem.epilogue.beta != ScalarUse::none ||
      (activation != ActivationKind::identity && activation != ActivationKind::relu) ||
      !is_vector(problem.bias) || !is_vector(problem.a_scale) || !is_vector(problem.b_scale) ||
      is_fp8(problem.a.dtype) || is_complex(problem.a.dtype)) {
    return nullptr;
  }
  if (problem.a.dtype == DType::i8) return affine_from<std::int32_t>(problem.out.dtype);
  if (problem.a.dtype == DType::f64) return dispatch_avx512<apply_affine<double, double>>();
  if (is_16_bit_float(problem.out.dtype) && is_bare(problem)) return narrow_only;
  return affine_from<float>(problem.out.dtype);
}

}  // namespace gemmet::detail::cpu
