#pragma once

#include <gemmet/arithmetic.hpp>
#include <gemmet/elementwise.hpp>
#include <optional>

namespace gemmet {

/// dx may be x or dout itself. At a kink the derivative is PyTorch's. `options.beta` is ignored.
GEMMET_API void activate_backward(Context& ctx, const ConstView& x, Activation activation,
                                  const ConstView& dout, const View& dx,
                                  const ActivateOptions& options = {});

struct GatedGradients {
  std::optional<View> dx = std::nullopt;
  std::optional<View> dgate = std::nullopt;
};

GEMMET_API void gated_activate_backward(Context& ctx, const ConstView& x, const ConstView& gate,
                                        Activation activation, const ConstView& dout,
                                        const GatedGradients& gradients);

/// A number has no gradient.
struct BinaryGradients {
  std::optional<View> da = std::nullopt;
  std::optional<View> db = std::nullopt;
  /// For both.
  bool accumulate = false;
};

/// These two read only the shapes of a and b.
GEMMET_API void add_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                             const ConstView& dout, const BinaryGradients& gradients);
GEMMET_API void subtract_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                                  const ConstView& dout, const BinaryGradients& gradients);

GEMMET_API void multiply_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                                  const ConstView& dout, const BinaryGradients& gradients);
GEMMET_API void divide_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                                const ConstView& dout, const BinaryGradients& gradients);

/// Where a equals b, each gets half.
GEMMET_API void maximum_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                                 const ConstView& dout, const BinaryGradients& gradients);
GEMMET_API void minimum_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                                 const ConstView& dout, const BinaryGradients& gradients);

/// dx may be x or dout itself.
GEMMET_API void exp_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                             const View& dx);
GEMMET_API void log_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                             const View& dx);
GEMMET_API void sqrt_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                              const View& dx);
GEMMET_API void rsqrt_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                               const View& dx);

}  // namespace gemmet
