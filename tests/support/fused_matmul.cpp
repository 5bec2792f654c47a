#include "support/fused_matmul.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <deque>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "reference/fused_matmul.hpp"
#include "support/candidates.hpp"
#include "support/packed.hpp"

namespace gemmet::test {
namespace {

using detail::Gating;
using detail::NormKind;

/// Gives each row a mean of 0, in pairs, and elements of one size, which differs between rows. With
/// no epsilon they normalise to exactly 1 and -1.
void make_rows_exact(const View& a) {
  const Dims& shape = a.shape();
  Dims index = detail::filled(a.rank(), 0);
  double value = 0;
  for (std::int64_t i = 0; i < detail::count_of(shape); ++i, detail::advance(index, shape)) {
    const auto size = static_cast<double>(1 + (i / shape[-1] % 7));
    value = index[-1] % 2 == 1 ? -value : std::copysign(size, reference::read(a, index).real());
    write(a, index, value);
  }
}

class FusedArrays {
 public:
  FusedArrays(Context& ctx, const FusedCase& call, bool is_packed = false)
      : ctx_(ctx), call_(call), shape_(matmul_shape(product().a_shape, product().b_shape)) {
    const MatmulCase& plain = product();
    const DType wide = detail::accumulator_of(plain.dtype);
    const DType out_dtype = plain.wide_out ? wide : plain.dtype;
    Dims b_shape = is_packed ? Dims{1, 1} : plain.b_shape;
    if (call.gating > Gating::apart) b_shape[-1] *= 2;
    a_ = add(plain.dtype, plain.a_shape, plain.a);
    b_ = add(plain.dtype, b_shape, is_packed ? Placement{} : plain.b);
    out_ = add(out_dtype, shape_, plain.out);
    if (call.gating == Gating::apart && !is_packed) {
      gate_ = add(plain.dtype, b_shape, call.gate.value_or(plain.b));
    }
    const auto term = [&](const std::optional<Term>& given, const Dims& usual) -> Array* {
      return given ? add(out_dtype, given->shape.empty() ? usual : given->shape, given->placement)
                   : nullptr;
    };
    bias_ = term(plain.bias, {shape_[-1]});
    residual_ = plain.residual_is_out ? out_ : term(plain.residual, shape_);
    if (call.has_gate_bias) gate_bias_ = term(plain.bias.value_or(Term{}), {shape_[-1]});
    const DType norm_dtype = call.wide_norm ? wide : plain.dtype;
    if (call.norm_scale) norm_scale_ = add(norm_dtype, {plain.a_shape[-1]}, *call.norm_scale);
    if (call.norm_bias) norm_bias_ = add(norm_dtype, {plain.a_shape[-1]}, *call.norm_bias);
    scalars_ = add(wide, {2}, {});
    write(scalars_->initial(), {0}, plain.options.alpha.value());
    write(scalars_->initial(), {1}, plain.options.beta.value());

    if (plain.is_exact && call.norm != NormKind::none) {
      make_rows_exact(a_->initial());
      // Next to 0, a norm's least error would outlast its rounding. So scales are even, biases odd.
      const auto away = [](double size) {
        return
            [size](auto value) { return std::copysign(size, value.real()) + (4 * value.real()); };
      };
      if (norm_scale_ != nullptr) norm_scale_->edit(away(2));
      if (norm_bias_ != nullptr) norm_bias_->edit(away(1));
    }
    if (plain.edit) plain.edit(a_->initial(), b_->initial());
    if (plain.options.beta.value() == 0.0 && !plain.residual_is_out) {
      out_->edit([](auto) { return std::nan(""); });
    }
  }

  std::set<std::string> run() {
    const auto [b, on_host] = operands(&Array::initial);
    return verify_all({a_->initial(), b, out_->initial(), on_host}, 1 << 24, [&] {
      const auto [weights, options] = operands(&Array::on_device);
      matmul(ctx_, a_->on_device(), weights, out_->on_device(), options);
    });
  }

  std::set<std::string> run(RandomWeights& b, RandomWeights* gate) {
    const auto rows_of = [&](RandomWeights* weights) -> reference::FusedMatmul::Weights {
      if (weights == nullptr) return nullptr;
      return [this, weights](std::int64_t output) {
        return weights->row(0, output, ctx_.device(), product().dtype);
      };
    };
    SCOPED_TRACE(to_text(b.spec) + (gate != nullptr ? "; gate " + to_text(gate->spec) : ""));
    const PackedWeights packed = b.pack(ctx_);
    const PackedWeights packed_gate = gate != nullptr ? gate->pack(ctx_) : PackedWeights{};
    MatmulOptions options = operands(&Array::on_device).second;
    if (gate != nullptr) options.packed_gate = &packed_gate;
    return verify_all({a_->initial(), rows_of(&b), rows_of(gate), out_->initial(),
                       operands(&Array::initial).second},
                      ctx_.device() == Device::cpu() ? 1 << 19 : 1 << 23,
                      [&] { matmul(ctx_, a_->on_device(), packed, out_->on_device(), options); });
  }

 private:
  const MatmulCase& product() const { return call_.product; }

  /// It checks as many outputs as have about `addends` in all.
  std::set<std::string> verify_all(reference::FusedMatmul expect, std::int64_t addends,
                                   const std::function<void()>& one_shot) {
    const std::int64_t k = std::max<std::int64_t>(product().a_shape[-1], 1);
    const Output output =
        expecting(*out_, std::ref(expect), std::max<std::int64_t>(addends / k, 64));
    if (product().is_exact) expect_no_tolerance(output);
    std::vector<Array*> inputs;
    inputs.reserve(arrays_.size());
    for (Array& array : arrays_) inputs.push_back(&array);
    const MatmulOptions& options = product().options;
    SCOPED_TRACE(fmt::format("norm {} gating {} {} alpha {} beta {}", static_cast<int>(call_.norm),
                             static_cast<int>(call_.gating), to_string(options.activation.kind()),
                             options.alpha.value().real(), options.beta.value().real()));
    return verify_every_way(ctx_, inputs, {output}, one_shot);
  }

  Array* add(DType dtype, const Dims& shape, const Placement& placement) {
    Array& array = arrays_.emplace_back(ctx_, dtype, shape, placement, arrays_.size() + 1);
    if (product().is_exact) array.make_integers(2);
    return &array;
  }

  /// b and the options, on the host or on the device.
  std::pair<ConstView, MatmulOptions> operands(View (Array::*side)()) {
    const auto view = [side](Array* array) -> std::optional<ConstView> {
      return array != nullptr ? std::optional{(array->*side)()} : std::nullopt;
    };
    MatmulOptions options = product().options;
    options.bias = view(bias_);
    options.residual = view(residual_);
    options.gate = view(gate_);
    options.gate_bias = view(gate_bias_);
    if (call_.norm != NormKind::none) {
      options.norm = {view(norm_scale_), view(norm_bias_), product().is_exact ? 0 : 0.01,
                      call_.norm == NormKind::layer};
    }
    if (product().device_scalars) {
      options.alpha = (scalars_->*side)().slice(0, 0, 1);
      if (call_.gating == Gating::none) options.beta = (scalars_->*side)().slice(0, 1, 2);
    }
    const ConstView b = (b_->*side)();
    if (call_.gating <= Gating::apart) return {b, options};
    const std::int64_t n = shape_[-1];
    const std::int64_t gate = call_.gating == Gating::first_half ? 0 : n;
    options.gate = b.slice(-1, gate, gate + n);
    return {b.slice(-1, n - gate, (2 * n) - gate), options};
  }

  Context& ctx_;
  const FusedCase& call_;
  Dims shape_;
  std::deque<Array> arrays_;
  Array* a_ = nullptr;
  Array* b_ = nullptr;
  Array* out_ = nullptr;
  Array* bias_ = nullptr;
  Array* residual_ = nullptr;
  Array* gate_ = nullptr;
  Array* gate_bias_ = nullptr;
  Array* norm_scale_ = nullptr;
  Array* norm_bias_ = nullptr;
  Array* scalars_ = nullptr;
};

}  // namespace

std::set<std::string> conform(Context& ctx, const FusedCase& call) {
  return FusedArrays{ctx, call}.run();
}

std::set<std::string> conform(Context& ctx, const FusedCase& call, RandomWeights& b,
                              RandomWeights* gate) {
  return FusedArrays{ctx, call, true}.run(b, gate);
}

}  // namespace gemmet::test
