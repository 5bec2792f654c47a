// Element-wise arithmetic. Its baseline is a copy, so its speedup is its share of the copy rate.

#include "reference/arithmetic.hpp"

#include <gemmet/arithmetic.hpp>

#include "core/errors.hpp"
#include "families/copy_baseline.hpp"
#include "families/layer.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;
using Binary = void (*)(Context&, const ArrayOrNumber&, const ArrayOrNumber&, const View&);
using Unary = void (*)(Context&, const ConstView&, const View&);

struct Operation {
  std::string_view name;
  /// One of these two is null.
  Binary binary = nullptr;
  Unary unary = nullptr;
  bool takes_complex = false;
  /// Of its last input. The results must be finite, for their error to be measured.
  Values values = Values::either_sign;
};

constexpr std::array<Operation, 10> operations{
    {{.name = "add", .binary = add, .takes_complex = true},
     {.name = "subtract", .binary = subtract, .takes_complex = true},
     {.name = "multiply", .binary = multiply, .takes_complex = true},
     {.name = "divide", .binary = divide, .takes_complex = true, .values = Values::positive},
     {.name = "maximum", .binary = maximum},
     {.name = "minimum", .binary = minimum},
     {.name = "exp", .unary = gemmet::exp},
     {.name = "log", .unary = gemmet::log, .values = Values::positive},
     {.name = "sqrt", .unary = gemmet::sqrt, .values = Values::positive},
     {.name = "rsqrt", .unary = gemmet::rsqrt, .values = Values::positive}}};

/// What a binary operation's b is: an array like x, one value for each c, one for each n, or a
/// number on the host.
enum class Broadcast : std::uint8_t { none, row, column, scalar };
constexpr std::array<std::string_view, 4> broadcast_names{"none", "row", "column", "scalar"};

class Arithmetic final : public Layer {
 public:
  static constexpr auto names = [] {
    std::array<std::string_view, operations.size()> all;
    std::ranges::transform(operations, all.begin(), &Operation::name);
    return all;
  }();

  explicit Arithmetic(const CsvRow& row)
      : Layer(row), operation_(operations[row.choice("op", names)]) {
    if (row.text("broadcast").empty()) return;
    broadcast_ = static_cast<Broadcast>(row.choice("broadcast", broadcast_names));
    if (!is_binary() && broadcast_ != Broadcast::none) {
      refuse("broadcast", "{} has one input", name_);
    }
  }

  std::span<const DType> dtypes() const override {
    static constexpr std::array all{DType::f16, DType::bf16, DType::f32, DType::f64,
                                    DType::c64, DType::c128, DType::i32, DType::i64};
    return all;
  }

  std::string summary() const override {
    if (broadcast_ == Broadcast::none) return Layer::summary();
    return fmt::format("{} {}", Layer::summary(), broadcast_name());
  }

  Fields fields() const override {
    Fields own = Layer::fields();
    if (is_binary()) own.push_back({"broadcast", std::string{broadcast_name()}});
    return own;
  }

  std::optional<double> bytes_moved() const override {
    const OperandSpecs specs = operands();
    std::size_t bytes = specs.out.layout.span_bytes();
    for (const std::optional<OperandSpec>& input : specs.inputs) {
      bytes += input->layout.span_bytes();
    }
    return static_cast<double>(bytes);
  }

  OperandSpecs operands() const override {
    if (!operation_.takes_complex) refuse_complex();
    if (!is_binary() && (dtype == DType::i32 || dtype == DType::i64)) {
      refuse("dtype", "{} cannot be {}", name_, to_string(dtype));
    }
    const OperandSpec whole{dense(sizes())};
    if (!is_binary()) {
      return {{OperandSpec{.layout = whole.layout, .values = operation_.values}}, whole};
    }
    if (broadcast_ == Broadcast::scalar) return {{whole}, whole};
    Dims b_shape = sizes();
    if (broadcast_ == Broadcast::row) b_shape = {1, c_, 1, 1};
    if (broadcast_ == Broadcast::column) b_shape = {n_, 1, 1, 1};
    return {{whole, OperandSpec{.layout = dense(b_shape), .values = operation_.values}}, whole};
  }

  void run(Context& ctx, const Operands& operands) const override {
    if (!is_binary()) return operation_.unary(ctx, operands[x], operands.out);
    operation_.binary(ctx, operands[x],
                      broadcast_ == Broadcast::scalar ? ArrayOrNumber{number} : operands[b],
                      operands.out);
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    const reference::Value second = on_host.inputs.size() > b
                                        ? reference::read(on_host[b].broadcast_to(sizes()), index)
                                        : reference::Value{number};
    return reference::arithmetic(name_, reference::read(on_host[x], index), second, dtype);
  }

  Baseline baseline(Rig& rig, const Trial& trial) const override {
    return copy_baseline(rig, trial, bytes_moved().value_or(0));
  }

 private:
  static constexpr std::size_t b = 1;
  static constexpr int number = 3;

  bool is_binary() const { return operation_.binary != nullptr; }
  std::string_view broadcast_name() const {
    return broadcast_names[static_cast<std::size_t>(broadcast_)];
  }

  const Operation& operation_;
  Broadcast broadcast_ = Broadcast::none;
};

}  // namespace

extern const Family arithmetic_family{layer_table, read_layer<Arithmetic>, Arithmetic::names,
                                      "broadcast"};

}  // namespace gemmet::tools
