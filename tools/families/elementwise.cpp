// Activations, copies and fills.

#include <fmt/core.h>

#include "families/cudnn_layers.hpp"
#include "families/layer.hpp"
#include "reference/layers.hpp"

namespace gemmet::tools {
namespace {

using vendor::onednn::Primitive;

class Activate final : public Layer {
 public:
  Activate(const CsvRow& row, Activation activation) : Layer(row), activation_(activation) {
    refuse_conversion(row);
  }

  /// The usual one, where an activation has two.
  std::string_view name() const override { return to_string(activation_.kind()); }

  OperandSpecs operands() const override {
    refuse_complex();
    return {{OperandSpec{dense(sizes())}}, {dense(sizes())}};
  }

  void run(Context& ctx, const Operands& operands) const override {
    activate(ctx, operands[x], activation_, operands.out);
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    return reference::activate(on_host[x], activation_, on_host[x], {}, index);
  }

  Baseline baseline(Rig& rig, const Trial& trial) const override {
    const Operands& first = trial.sets.front();
    if (rig.is(DeviceKind::cpu)) {
      return onednn_baseline(rig, Primitive::activation(onednn_format(first[x]), activation_));
    }
    if constexpr (has_cudnn) {
      if (rig.is(DeviceKind::cuda)) return cudnn_activation(rig, first, activation_);
    }
    rig.throw_no_baseline();
  }

 private:
  Activation activation_;
};

/// `transpose` is a copy into the other layout.
class Copy final : public Layer {
 public:
  explicit Copy(const CsvRow& row) : Layer(row) {
    if (!row.text("to").empty()) to_ = parse_dtype(row.text("to"));
  }

  std::string summary() const override {
    return to_ ? fmt::format("{} to {}", Layer::summary(), to_string(*to_)) : Layer::summary();
  }

  Fields fields() const override {
    Fields own = Layer::fields();
    if (to_) own.push_back({"to", std::string{to_string(*to_)}});
    return own;
  }

  OperandSpecs operands() const override {
    return {{OperandSpec{dense(sizes())}},
            {dense(to_.value_or(dtype), sizes(), channels_last_ != (name_ == "transpose"))}};
  }

  void run(Context& ctx, const Operands& operands) const override {
    copy(ctx, operands[x], operands.out);
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    return reference::converted(reference::read(on_host[x], index), on_host.out.dtype());
  }

  Baseline baseline(Rig& rig, const Trial& trial) const override {
    const Operands& first = trial.sets.front();
    if (rig.is(DeviceKind::cpu)) {
      return onednn_baseline(rig,
                             Primitive::reorder(onednn_format(first[x]), onednn_format(first.out)));
    }
    if constexpr (has_cudnn) {
      if (rig.is(DeviceKind::cuda)) return cudnn_transform(rig, first);
    }
    rig.throw_no_baseline();
  }

 private:
  /// The dtype that it converts to.
  std::optional<DType> to_;
};

class Fill final : public Layer {
 public:
  explicit Fill(const CsvRow& row) : Layer(row) { refuse_conversion(row); }

  OperandSpecs operands() const override { return {{}, {dense(sizes())}}; }

  void run(Context& ctx, const Operands& operands) const override {
    fill(ctx, value, operands.out);
  }

  reference::Expected expected(const Operands& /*on_host*/, const Dims& /*index*/) const override {
    return {value};
  }

  Baseline baseline(Rig& rig, const Trial& /*trial*/) const override {
    throw_no_layer_baseline(rig, name());
  }

 private:
  static constexpr double value = 0.75;
};

std::optional<Activation> activation_named(std::string_view name) {
  try {
    return Activation::parse(name);
  } catch (const InvalidArgument&) {
    return std::nullopt;
  }
}

std::shared_ptr<Workload> read_elementwise(const CsvRow& row) {
  const std::string_view op = row.text("op");
  if (op == "copy" || op == "transpose") return std::make_shared<Copy>(row);
  if (op == "fill") return std::make_shared<Fill>(row);
  const std::optional<Activation> activation = activation_named(op);
  return activation ? std::make_shared<Activate>(row, *activation) : nullptr;
}

constexpr std::array<std::string_view, 4> names{"identity", "copy", "transpose", "fill"};

}  // namespace

extern const Family elementwise_family{layer_table, read_elementwise, names, "to"};

}  // namespace gemmet::tools
