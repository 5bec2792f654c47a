// Softmax and its logarithm. They run along c, so with h and w of 1 they take n rows of c.

#include "families/cudnn_layers.hpp"
#include "families/layer.hpp"
#include "reference/layers.hpp"

namespace gemmet::tools {
namespace {

class Softmax final : public Layer {
 public:
  static constexpr std::array<std::string_view, 2> names{"softmax", "log_softmax"};

  explicit Softmax(const CsvRow& row) : Layer(row), is_log_(name_ == "log_softmax") {}

  OperandSpecs operands() const override {
    refuse_complex();
    return {{OperandSpec{dense(sizes())}}, {dense(sizes())}};
  }

  void run(Context& ctx, const Operands& operands) const override {
    if (is_log_) return log_softmax(ctx, operands[x], operands.out, {.axis = 1});
    softmax(ctx, operands[x], operands.out, {.axis = 1});
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    const auto channel = static_cast<std::size_t>(index[1]);
    return reference::softmax(on_host[x], {.axis = 1}, is_log_, index)[channel];
  }

  double reference_cost(std::int64_t /*outputs*/) const override {
    return 4 * static_cast<double>(c_);
  }

  Baseline baseline(Rig& rig, const Trial& trial) const override {
    const Operands& first = trial.sets.front();
    if (rig.is(DeviceKind::cpu) && !is_log_) {
      return onednn_baseline(rig, vendor::onednn::Primitive::softmax(onednn_format(first[x]), 1));
    }
    if constexpr (has_cudnn) {
      if (rig.is(DeviceKind::cuda)) return cudnn_softmax(rig, first, is_log_);
    }
    throw_no_layer_baseline(rig, name());
  }

 private:
  bool is_log_;
};

}  // namespace

extern const Family softmax_family{layer_table, read_layer<Softmax>, Softmax::names};

}  // namespace gemmet::tools
