// Layer norm and RMS norm, which run along c, and batch norm for inference.

#include "core/dtypes.hpp"
#include "families/cudnn_layers.hpp"
#include "families/layer.hpp"
#include "reference/layers.hpp"

namespace gemmet::tools {
namespace {

const Dims channels_to_end{0, 2, 3, 1};

class Norm final : public Layer {
 public:
  static constexpr std::array<std::string_view, 3> names{"layer_norm", "rms_norm", "batch_norm"};

  explicit Norm(const CsvRow& row)
      : Layer(row), kind_(static_cast<Kind>(row.choice("op", names))) {}

  OperandSpecs operands() const override {
    refuse_complex();
    return {{OperandSpec{dense(sizes())}, OperandSpec{Layout{dtype, {4, c_}}}}, {dense(sizes())}};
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
    const View out = operands.out.permute(channels_to_end);
    if (kind_ == Kind::rms) return rms_norm(ctx, rows, out, {scale});
    layer_norm(ctx, rows, out, {scale, bias});
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    const auto [scale, bias, mean, variance] = parameters_of(on_host);
    if (kind_ == Kind::batch) {
      return reference::batch_norm(on_host[x], mean, variance, {scale, bias}, index);
    }
    const bool is_centred = kind_ == Kind::layer;
    return reference::norm(on_host[x].permute(channels_to_end),
                           {scale, is_centred ? std::optional{bias} : std::nullopt}, is_centred,
                           {index[0], index[2], index[3], 0})
        .values[static_cast<std::size_t>(index[1])];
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

  static NormParameters parameters_of(const Operands& operands) {
    const auto row = [&](std::int64_t index) {
      return operands[parameters].slice(0, index, index + 1).reshape({-1});
    };
    return {row(0), row(1), row(2), row(3)};
  }

  Kind kind_;
};

}  // namespace

extern const Family norm_family{layer_table, read_layer<Norm>, Norm::names};

}  // namespace gemmet::tools
