#pragma once

// A matmul with a norm before it, a gate after it, or both.

#include "families/epilogue.hpp"

namespace gemmet::detail {

template <class T>
struct FusedMatmulOperands {
  T a{};
  T b{};
  T bias{};
  T residual{};
  T out{};
  T gate{};
  T gate_bias{};
  T norm_scale{};
  T norm_bias{};

  static constexpr auto declaration() {
    using Self = FusedMatmulOperands;
    return std::array{
        declare(&Self::a, "a", Use::read),
        declare(&Self::b, "b", Use::read),
        declare(&Self::bias, "bias", Use::read | Use::optional),
        declare(&Self::residual, "residual", Use::read | Use::optional | Use::in_place),
        declare(&Self::out, "out", Use::read | Use::written),
        declare(&Self::gate, "gate", Use::read | Use::optional),
        declare(&Self::gate_bias, "gate_bias", Use::read | Use::optional),
        declare(&Self::norm_scale, "norm.scale", Use::read | Use::optional, "norm_scale"),
        declare(&Self::norm_bias, "norm.bias", Use::read | Use::optional, "norm_bias")};
  }
};

/// A Factor with no imaginary part, which leaves room in AnyValues for epsilon.
struct RealFactor {
  double value = 0;
  const void* address = nullptr;
  DType dtype = DType::f32;

  static RealFactor of(const Factor& factor) {
    return {factor.value.real(), factor.address, factor.dtype};
  }
  Factor factor() const { return {value, address, dtype}; }
};

struct FusedMatmulValues {
  RealFactor alpha{.value = 1};
  RealFactor beta{};
  double epsilon = 0;

  Scalars scalars() const { return {alpha.factor(), beta.factor()}; }
};

enum class NormKind : std::uint8_t { none, rms, layer };
inline constexpr std::array<std::string_view, 3> norm_names{"none", "rms", "layer"};

/// Gives a norm's operand the shape [1..., k] of `rank` dimensions, if it is present.
void shape_as_row(Operand& vector, int rank);

/// A batch that shares its weights becomes more rows. The first operand is out, and others may be
/// absent.
void fold_batch_into_rows(std::initializer_list<Operand*> operands, const Operand& b,
                          const Operand& gate);

/// Where the gate's matrix is: the operand `gate`, or one half of the columns of a b that is twice
/// as wide as out.
enum class Gating : std::uint8_t { none, apart, first_half, second_half };

/// a, b, bias, residual and out are as in MatmulProblem, with real dtypes, but k may be 0. gate is
/// like b and gate_bias like bias. With a gate there is no beta or residual, and the activation is
/// the gate's. The norm's operands have shape [1..., k], and it rounds each row to a's dtype.
struct FusedMatmulProblem final
    : ProblemOf<FusedMatmulProblem, FusedMatmulOperands, FusedMatmulValues, Tunable::yes> {
  Epilogue epilogue;
  Precision precision = Precision::strict;
  NormKind norm = NormKind::none;
  Gating gating = Gating::none;

  const char* name() const override { return "fused_matmul"; }
  void attributes(AttributeVisitor& visit) override;
  void simplify() override;
};

using FusedMatmulArguments = ArgumentsFor<FusedMatmulProblem>;

/// For the kernels, which take b and the gate as two matrices wherever they lie.
class GateApart {
 public:
  explicit GateApart(FusedMatmulProblem problem);

  /// Its gating is `none` or `apart`.
  const FusedMatmulProblem& problem() const { return problem_; }
  /// Turns the given problem's pointers into that one's.
  FusedMatmulOperands<std::byte*> operator()(FusedMatmulOperands<std::byte*> data) const;

 private:
  FusedMatmulProblem problem_;
  Gating given_;
  std::int64_t half_bytes_ = 0;
};

/// Multiplications and additions of the products.
double operation_count(const FusedMatmulProblem& problem);

}  // namespace gemmet::detail
