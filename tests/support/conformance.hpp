#pragma once

// A case is one call. `conform` runs it in every way that gemmet can: one-shot, through each
// candidate that offers a plan, in the plan form, and with either input prepared. Every output is
// compared with the reference, and the guards round out and the workspace are checked.

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "support/array.hpp"

namespace gemmet::test {

struct Term {
  /// Empty is the usual shape: out's for a residual, and one value a column or channel for a bias.
  Dims shape{};
  Placement placement{};
};

template <class Options>
struct Case {
  DType dtype = DType::f32;
  Dims a_shape;
  Dims b_shape;
  Placement a{};
  Placement b{};
  Placement out{};
  /// Whether 16-bit inputs give f32.
  bool wide_out = false;
  std::optional<Term> bias = std::nullopt;
  std::optional<Term> residual = std::nullopt;
  bool residual_is_out = false;
  /// Whether alpha and beta are passed as elements on the device.
  bool device_scalars = false;
  /// All but bias and residual.
  Options options{};
  /// Changes the random inputs, on the host.
  std::function<void(const View& a, const View& b)> edit = nullptr;
  /// Whether to ask the candidates that compile a kernel, which takes up to seconds.
  bool may_compile = false;
  /// Whether the data are small integers, and results are compared with no tolerance. The scalars
  /// must be quarters, and the activation no curve.
  bool is_exact = false;
};

using MatmulCase = Case<MatmulOptions>;
using ConvCase = Case<ConvOptions>;

/// Returns the names of the candidates that ran. A product that rocBLAS has no kernel for must be
/// refused on AMD, and is then tried without its activation, and with an f32 out.
std::set<std::string> conform(Context& ctx, const MatmulCase& call);
std::set<std::string> conform(Context& ctx, const ConvCase& call);
/// With no activation, and for a device that computes nothing.
void run_unchecked(Context& ctx, MatmulCase call);

inline std::optional<Layout> layout_of(const std::optional<ConstView>& view) {
  return view ? std::optional{view->layout()} : std::nullopt;
}

inline constexpr std::array real_dtypes{DType::f16, DType::bf16, DType::f32, DType::f64};
inline constexpr std::array floating_dtypes{DType::f16, DType::bf16, DType::f32,
                                            DType::f64, DType::c64,  DType::c128};
std::vector<Activation> every_activation();

}  // namespace gemmet::test
