// gated_activate, with the activation of SwiGLU or of GeGLU.

#include "families/layer.hpp"
#include "reference/fused_matmul.hpp"

namespace gemmet::tools {
namespace {

class GatedLayer final : public Layer {
 public:
  static constexpr std::array<std::string_view, 2> names{"swiglu", "geglu"};

  explicit GatedLayer(const CsvRow& row)
      : Layer(row), activation_(name_ == names[0] ? Activation::silu() : Activation::gelu()) {}

  OperandSpecs operands() const override {
    refuse_complex();
    const OperandSpec each{dense(sizes())};
    return {{each, each}, each};
  }
  std::optional<double> bytes_moved() const override {
    return 3 * static_cast<double>(dense(sizes()).span_bytes());
  }
  void run(Context& ctx, const Operands& operands) const override {
    gated_activate(ctx, operands[x], operands[gate], activation_, operands.out);
  }
  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    return reference::gated_activate(on_host[x], on_host[gate], activation_, index);
  }
  Baseline baseline(Rig& rig, const Trial& /*trial*/) const override {
    throw_no_layer_baseline(rig, name());
  }

 private:
  static constexpr std::size_t gate = 1;

  Activation activation_;
};

}  // namespace

extern const Family gated_layer_family{layer_table, read_layer<GatedLayer>, GatedLayer::names};

}  // namespace gemmet::tools
