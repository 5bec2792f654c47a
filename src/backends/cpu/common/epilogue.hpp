#pragma once

#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/common/scalars.hpp"

namespace gemmet::detail::cpu {

/// The operands that an epilogue touches. All have out's shape.
template <class T>
struct OutputOperands {
  T out{};
  T bias{};
  T residual{};
  T a_scale{};
  T b_scale{};

  template <class Function>
  auto map(const Function& function) const {
    return OutputOperands<std::invoke_result_t<Function, const T&>>{
        function(out), function(bias), function(residual), function(a_scale), function(b_scale)};
  }
};

/// Those of them that a family has.
template <template <class> class Operands, class T>
OutputOperands<T> output_operands(const Operands<T>& all) {
  OutputOperands<T> own{.out = all.out};
  if constexpr (requires { all.residual; }) {
    own.bias = all.bias;
    own.residual = all.residual;
  }
  if constexpr (requires { all.a_scale; }) {
    own.a_scale = all.a_scale;
    own.b_scale = all.b_scale;
  }
  return own;
}

/// One run's pointers and scalars.
struct EpilogueParams {
  template <class P>
  explicit EpilogueParams(const ArgumentsFor<P>& arguments)
      : data(output_operands(arguments.data)),
        alpha(value_of(arguments.alpha)),
        beta(value_of(arguments.beta)) {}

  OutputOperands<std::byte*> data;
  std::complex<double> alpha;
  std::complex<double> beta;
};

/// A row of out and the matching rows of the other operands, in elements.
struct OutputRow {
  OutputOperands<std::int64_t> offsets;
  OutputOperands<std::int64_t> strides;
  std::int64_t count = 0;
};

/// What is done to the accumulators before the addends join them.
enum class FirstStep : std::uint8_t {
  /// They are all 0, and stay so even under an infinite alpha.
  none,
  scale,
  /// The activation comes here, before alpha, and not at the end.
  activate_and_scale,
};

/// Applies an epilogue to rows of accumulators, and stores them to out.
class RowEpilogue {
 public:
  RowEpilogue(const OutputOperands<Operand>& operands, DType accumulator, Activation activation,
              FirstStep first_step = FirstStep::scale);

  /// The row of `count` elements along `dim` that starts at `index`.
  OutputRow row_at(const Dims& index, int dim, std::int64_t count) const;

  /// It overwrites `accumulators`.
  void apply(const EpilogueParams& params, std::byte* accumulators, const OutputRow& row) const;

 private:
  using Scale = void (*)(std::complex<double> factor, std::int64_t count, std::byte* values);
  using Combine = void (*)(const std::byte* others, std::int64_t count, std::byte* values);

  OutputOperands<Operand> operands_;
  std::int64_t out_bytes_;
  std::int64_t accumulator_bytes_;
  FirstStep first_step_;
  Activation activation_;
  /// Null for an absent operand.
  OutputOperands<LoadRow> load_;
  StoreRow store_ = nullptr;
  /// For an i8 GEMM that accumulates in f64.
  StoreRow to_f32_ = nullptr;
  /// Null for an i32 out.
  ActivateRow activate_ = nullptr;
  Scale scale_ = nullptr;
  Combine add_ = nullptr;
  Combine multiply_ = nullptr;
};

}  // namespace gemmet::detail::cpu
