#include "support/conformance.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "ops/conv.hpp"
#include "ops/matmul.hpp"
#include "ops/scalars.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

struct Matmul {
  using Options = MatmulOptions;
  static constexpr void (*run)(Context&, const ConstView&, const ConstView&, const View&,
                               const Options&) = matmul;
  static constexpr auto check = detail::check_matmul;
  static constexpr auto expect = reference::matmul;
  static constexpr int bias_dim = -1;

  static Dims shape(const MatmulCase& call) { return matmul_shape(call.a_shape, call.b_shape); }
  static std::int64_t addends(const MatmulCase& call) { return call.a_shape[-1]; }
  static std::string text(const Options& /*options*/) { return "matmul"; }
  static Plan plan(Context& ctx, const ConstView& a, const ConstView& b, const View& out,
                   const Options& options) {
    return Plan{
        MatmulPlan{ctx,
                   a.layout(),
                   b.layout(),
                   out.layout(),
                   {detail::alpha_use(options.alpha), detail::beta_use(options.beta),
                    layout_of(options.bias), layout_of(options.residual), options.activation,
                    options.precision, options.deterministic, a.is_conjugate(), b.is_conjugate()}}};
  }
};

struct Conv {
  using Options = ConvOptions;
  static constexpr auto run = conv;
  static constexpr auto check = detail::check_conv;
  static constexpr auto expect = reference::conv;
  static constexpr int bias_dim = 1;

  static Dims shape(const ConvCase& call) {
    return conv_shape(call.a_shape, call.b_shape, call.options);
  }
  static std::int64_t addends(const ConvCase& call) {
    return detail::count_of(detail::without(call.b_shape, 0));
  }
  static std::string text(const Options& options) {
    return fmt::format("conv mode {} stride {} padding {} {} dilation {} groups {}",
                       static_cast<int>(options.mode), to_string(options.stride),
                       to_string(options.padding.before()), to_string(options.padding.after()),
                       to_string(options.dilation), options.groups);
  }
  static Plan plan(Context& ctx, const ConstView& x, const ConstView& w, const View& out,
                   const Options& options) {
    return Plan{
        ConvPlan{ctx,
                 x.layout(),
                 w.layout(),
                 out.layout(),
                 {layout_of(options.bias), layout_of(options.residual), options.activation,
                  options.stride, options.padding, options.dilation, options.groups, options.mode,
                  detail::alpha_use(options.alpha), detail::beta_use(options.beta),
                  options.precision, options.deterministic}}};
  }
};

template <class Operation>
class Examination {
 public:
  using Options = typename Operation::Options;

  Examination(Context& ctx, const Case<Options>& call)
      : ctx_(ctx),
        call_(call),
        shape_(Operation::shape(call)),
        out_dtype_(call.wide_out ? detail::accumulator_of(call.dtype) : call.dtype),
        a_(ctx, call.dtype, call.a_shape, call.a, 1),
        b_(ctx, call.dtype, call.b_shape, call.b, 2),
        out_(ctx, out_dtype_, shape_, call.out, 3),
        bias_(term(call.bias, {shape_[(Operation::bias_dim + shape_.size()) % shape_.size()]}, 4)),
        residual_(term(call.residual, shape_, 5)),
        scalars_(ctx, detail::accumulator_of(call.dtype), {2}, {}, 6) {
    const std::int64_t addends = std::max<std::int64_t>(Operation::addends(call), 1);
    if (call.is_exact) make_integers(addends);
    if (call.edit) call.edit(a_.initial(), b_.initial());
    write(scalars_.initial(), {0}, call.options.alpha.value());
    write(scalars_.initial(), {1}, call.options.beta.value());
    if (call.options.beta.value() == 0.0 && !call.residual_is_out) {
      out_.edit([](auto) { return std::nan(""); });
    }
    for (Array* array : {&a_, &b_, &scalars_}) array->reset();
    const Options on_host = options(&Array::initial);
    const auto expect = [&, a = a_.initial(), b = b_.initial(),
                         out = out_.initial()](const Dims& index) {
      return Operation::expect(a, b, out, on_host, index);
    };
    // A sample serves for long exact sums, where the reference would take seconds.
    constexpr std::int64_t most_addends = 1 << 22;
    outputs_.push_back(
        expecting(out_, expect,
                  call.is_exact ? std::max<std::int64_t>(most_addends / addends, 64) : INT64_MAX));
    if (call.is_exact) expect_no_tolerance(outputs_.back());
  }

  std::set<std::string> run() {
    SCOPED_TRACE(text());
    const ConstView a = a_.on_device();
    const ConstView b = b_.on_device();
    const View out = out_.on_device();
    const Options given = options(&Array::on_device);
    verify(outputs_, "one-shot", [&] { Operation::run(ctx_, a, b, out, given); });
    std::set<std::string> ran =
        verify_candidates(ctx_, Operation::check(detail::ContextState::of(ctx_), a, b, out, given),
                          outputs_, call_.may_compile);
    if (!out.is_conjugate()) run_plan_form(Operation::plan(ctx_, a, b, out, given), given);
    expect_unchanged({&a_, &b_, bias_.get(), residual_.get()});
    return ran;
  }

  void run_once() {
    Operation::run(ctx_, a_.on_device(), b_.on_device(), out_.on_device(),
                   options(&Array::on_device));
  }

  void expect_unsupported() {
    SCOPED_TRACE(text());
    out_.reset();
    EXPECT_THAT([&] { run_once(); },
                testing::ThrowsMessage<Unsupported>(testing::HasSubstr("rocBLAS has no kernel")));
    expect_unchanged({&out_});
  }

 private:
  void make_integers(std::int64_t addends) {
    for (Array* input : {&a_, &b_}) {
      input->make_integers(detail::largest_exact_input(call_.dtype, static_cast<double>(addends)));
    }
    for (Array* term : {&out_, bias_.get(), residual_.get()}) {
      if (term == nullptr) continue;
      term->make_integers(detail::largest_exact_term);
      term->reset();
    }
  }

  std::unique_ptr<Array> term(const std::optional<Term>& given, const Dims& usual, unsigned seed) {
    if (!given) return nullptr;
    return std::make_unique<Array>(ctx_, out_dtype_, given->shape.empty() ? usual : given->shape,
                                   given->placement, seed);
  }

  Options options(View (Array::*side)()) {
    Options result = call_.options;
    if (bias_) result.bias = ((*bias_).*side)();
    if (residual_) result.residual = ((*residual_).*side)();
    if (call_.residual_is_out) result.residual = (out_.*side)();
    if (call_.device_scalars) {
      result.alpha = (scalars_.*side)().slice(0, 0, 1);
      result.beta = (scalars_.*side)().slice(0, 1, 2);
    }
    return result;
  }

  std::string text() const {
    const Options& given = call_.options;
    return fmt::format(
        "{}\n  a {}\n  b {}\n  out {}\n  bias {}\n  residual {}\n  {} alpha {} beta {}{} precision "
        "{}",
        Operation::text(given), a_.text(), b_.text(), out_.text(), bias_ ? bias_->text() : "-",
        call_.residual_is_out ? "out" : (residual_ ? residual_->text() : "-"),
        to_string(given.activation.kind()), given.alpha.value().real(), given.beta.value().real(),
        call_.device_scalars ? " on the device" : "", static_cast<int>(given.precision));
  }

  void run_plan_form(const Plan& plan, const Options& given) {
    const ConstView a = a_.on_device();
    const ConstView b = b_.on_device();
    const View out = out_.on_device();
    RunOptions values{given.alpha, given.beta, given.bias, given.residual};
    if (values.residual && values.residual->is_conjugate()) return;
    if (values.bias && values.bias->is_conjugate()) return;
    verify(outputs_, plan.name() + " with a prepared",
           [&] { plan.run(ctx_, plan.prepare(ctx_, a, Input::first), b, out, values); });
    verify(outputs_, plan.name() + " with b prepared",
           [&] { plan.run(ctx_, a, plan.prepare(ctx_, b), out, values); });
    GuardedWorkspace workspace{ctx_, plan.workspace_size(), 16};
    values.workspace = workspace.view();
    verify(outputs_, plan.name() + " in plan form", [&] { plan.run(ctx_, a, b, out, values); });
    EXPECT_TRUE(workspace.guards_are_intact()) << plan.name() << " overran the caller's workspace";
  }

  Context& ctx_;
  const Case<Options>& call_;
  Dims shape_;
  DType out_dtype_;
  Array a_;
  Array b_;
  Array out_;
  std::unique_ptr<Array> bias_;
  std::unique_ptr<Array> residual_;
  Array scalars_;
  std::vector<Output> outputs_;
};

/// The products that docs/amd.md says are refused. All others must run.
bool amd_lacks(Device device, const MatmulCase& call) {
  if (device.kind() != DeviceKind::rocm || detail::count_of(Matmul::shape(call)) == 0) return false;
  if (call.options.activation.kind() != ActivationKind::identity) return true;
  if (!detail::is_16_bit_float(call.dtype) || call.wide_out) return false;
  const bool has_product = detail::count_of(call.a_shape) > 0;
  const bool has_beta = call.device_scalars || call.options.beta.value() != 0.0;
  const int terms =
      (call.bias ? 1 : 0) + (call.residual || call.residual_is_out ? 1 : 0) + (has_beta ? 1 : 0);
  return (has_product && call.options.alpha.value() == 0.0) || terms + (has_product ? 1 : 0) > 2 ||
         (lacks_sums(device, call.dtype) && (terms > 1 || (has_beta && !has_product)));
}

}  // namespace

std::set<std::string> conform(Context& ctx, const MatmulCase& call) {
  if (!amd_lacks(ctx.device(), call)) return Examination<Matmul>{ctx, call}.run();
  Examination<Matmul>{ctx, call}.expect_unsupported();
  MatmulCase other = call;
  other.options.activation = {};
  if (call.options.activation.kind() == ActivationKind::identity) other.wide_out = true;
  return conform(ctx, other);
}

void run_unchecked(Context& ctx, MatmulCase call) {
  call.options.activation = {};
  if (!amd_lacks(ctx.device(), call)) Examination<Matmul>{ctx, call}.run_once();
}

std::set<std::string> conform(Context& ctx, const ConvCase& call) {
  return Examination<Conv>{ctx, call}.run();
}

std::vector<Activation> every_activation() {
  return {Activation::identity(),      Activation::relu(),      Activation::clipped_relu(0.75),
          Activation::elu(1.5),        Activation::sigmoid(),   Activation::tanh(),
          Activation::swish(1.7),      Activation::gelu(),      Activation::gelu_tanh(),
          Activation::leaky_relu(0.2), Activation::hardswish(), Activation::hardsigmoid()};
}

}  // namespace gemmet::test
