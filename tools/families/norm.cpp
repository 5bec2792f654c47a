// Layer norm and RMS norm, which run along c, and batch norm for inference. With `add_` before its
// name, a row norm has a residual and writes the sum.

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "families/cudnn_layers.hpp"
#include "families/layer.hpp"
#include "reference/fused_norm.hpp"

namespace gemmet::tools {
namespace {

const Dims channels_to_end{0, 2, 3, 1};

class Norm final : public Layer {
 public:
  static constexpr std::array<std::string_view, 5> names{"layer_norm", "rms_norm", "batch_norm",
                                                         "add_layer_norm", "add_rms_norm"};

  explicit Norm(const CsvRow& row)
      : Layer(row),
        kind_(static_cast<Kind>(row.choice("op", names) % 3)),
        adds_(name_.starts_with("add_")) {
    if (kind_ == Kind::batch || adds_) refuse_conversion(row);
    if (!row.text("to").empty()) to_ = parse_dtype(row.text("to"));
  }

  std::string summary() const override {
    return summary_with(to_ ? fmt::format(" to {}", to_string(*to_)) : "");
  }

  Fields fields() const override {
    Fields own = Layer::fields();
    if (to_) own.push_back({"to", std::string{to_string(*to_)}});
    return own;
  }

  std::optional<double> bytes_moved() const override {
    return *Layer::bytes_moved() + (adds_ ? static_cast<double>(dense(sizes()).span_bytes()) : 0);
  }

  OperandSpecs operands() const override {
    refuse_complex();
    const DType out = to_.value_or(dtype);
    if (out != dtype && out != detail::accumulator_of(dtype) &&
        dtype != detail::accumulator_of(out)) {
      detail::refuse("to", "a norm converts only between f32 and a 16-bit float");
    }
    const Layout image = dense(sizes());
    // The sum's images follow the norm's.
    return {{OperandSpec{image}, OperandSpec{Layout{out, {4, c_}}}, only_if(adds_, image)},
            {dense(out, {adds_ ? 2 * n_ : n_, c_, h_, w_}, channels_last_)}};
  }

  std::optional<ConditionedInput> conditioned_input(Context& host,
                                                    const Operands& random) const override {
    if (kind_ != Kind::batch) return std::nullopt;
    // A variance is positive, and cuDNN takes these in the accumulator's dtype.
    Tensor positive = host.empty(detail::accumulator_of(dtype), random[parameters].shape());
    copy(host, random[parameters], positive);
    activate(host, positive, Activation::sigmoid(), positive);
    return ConditionedInput{parameters, std::move(positive)};
  }

  void run(Context& ctx, const Operands& operands) const override {
    const auto [scale, bias, mean, variance] = parameters_of(operands);
    if (kind_ == Kind::batch) {
      return batch_norm(ctx, operands[x], mean, variance, operands.out, {scale, bias});
    }
    const ConstView rows = operands[x].permute(channels_to_end);
    const View out = operands.out.slice(0, 0, n_).permute(channels_to_end);
    const LayerNormOptions options = row_options(operands);
    if (kind_ == Kind::layer) return layer_norm(ctx, rows, out, options);
    rms_norm(ctx, rows, out, {.scale = scale, .residual = options.residual, .sum = options.sum});
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    const auto [scale, bias, mean, variance] = parameters_of(on_host);
    if (kind_ == Kind::batch) {
      return reference::batch_norm(on_host[x], mean, variance, {scale, bias}, index);
    }
    const reference::FusedRow row = reference::fused_norm(
        on_host[x].permute(channels_to_end), row_options(on_host), kind_ == Kind::layer,
        to_.value_or(dtype), {index[0] % n_, index[2], index[3], 0});
    return (index[0] < n_ ? row.values : row.sums)[static_cast<std::size_t>(index[1])];
  }

  double reference_cost(std::int64_t /*outputs*/) const override {
    return 4 * static_cast<double>(kind_ == Kind::batch ? 1 : c_);
  }

  Baseline baseline(Rig& rig, [[maybe_unused]] const Trial& trial) const override {
    if constexpr (has_cudnn) {
      if (rig.is(DeviceKind::cuda) && kind_ == Kind::batch) {
        return cudnn_batch_norm(rig, trial.sets.front(), parameters_of);
      }
    }
    throw_no_layer_baseline(rig, name());
  }

 private:
  enum class Kind : std::uint8_t { layer, rms, batch };

  /// The second input, which has a row for each of NormParameters.
  static constexpr std::size_t parameters = 1;
  static constexpr std::size_t residual = 2;

  static NormParameters parameters_of(const Operands& operands) {
    const auto row = [&](std::int64_t index) {
      return operands[parameters].slice(0, index, index + 1).reshape({-1});
    };
    return {row(0), row(1), row(2), row(3)};
  }

  LayerNormOptions row_options(const Operands& operands) const {
    const auto [scale, bias, mean, variance] = parameters_of(operands);
    LayerNormOptions options{.scale = scale};
    if (kind_ == Kind::layer) options.bias = bias;
    if (!adds_) return options;
    options.residual = operands[residual].permute(channels_to_end);
    options.sum = operands.out.slice(0, n_, 2 * n_).permute(channels_to_end);
    return options;
  }

  Kind kind_;
  bool adds_;
  /// out's dtype, which the scale and the bias have too.
  std::optional<DType> to_;
};

std::shared_ptr<Workload> read_norm(const CsvRow& row) {
  if (std::ranges::find(Norm::names, row.text("op")) == Norm::names.end()) return nullptr;
  return std::make_shared<Norm>(row);
}

}  // namespace

extern const Family norm_family{layer_table, read_norm, Norm::names};

}  // namespace gemmet::tools
