// Reductions over axes, and top_k. Their baseline is a copy, so their speedup is their share of the
// copy rate.

#include "reference/reduction.hpp"

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/strides.hpp"
#include "families/copy_baseline.hpp"
#include "families/layer.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;

class AxisReduction final : public Layer {
 public:
  static constexpr std::array<std::string_view, 6> names{"sum",  "mean",   "amax",
                                                         "amin", "argmax", "top_k"};

  explicit AxisReduction(const CsvRow& row)
      : Layer(row), letters_(row.text("axes").empty() ? "c" : row.text("axes")) {
    constexpr std::string_view all = "nchw";
    for (std::size_t dim = 0; dim < all.size(); ++dim) {
      if (letters_.find(all[dim]) != std::string::npos) axes_.push_back(static_cast<int>(dim));
    }
    if (axes_.size() != std::ssize(letters_)) {
      refuse("axes", "must be some of the letters nchw, each once, not '{}'", letters_);
    }
    if (name_ == "argmax" && axes_.size() != 1 && axes_.size() != 4) {
      refuse("axes", "argmax takes one, or all");
    }
    if (is_top_k()) {
      if (letters_ != "c") refuse("axes", "top_k runs along c");
      top_ = row.number("top", 1);
      if (top_ > c_) refuse("top", "{} is more than c", top_);
    } else if (!row.text("top").empty()) {
      refuse("top", "is only for top_k");
    }
  }

  std::span<const DType> dtypes() const override {
    static constexpr std::array all{DType::f16, DType::bf16, DType::f32,
                                    DType::f64, DType::i32,  DType::i64};
    return all;
  }

  std::string summary() const override {
    return summary_with(is_top_k() ? fmt::format(" top {}", top_) : " over " + letters_);
  }

  Fields fields() const override {
    Fields own = Layer::fields();
    own.push_back(is_top_k() ? Field{"top", top_} : Field{"axes", letters_});
    return own;
  }

  OperandSpecs operands() const override {
    refuse_complex();
    if (name_ == "mean" && !detail::is_floating(dtype)) {
      refuse("dtype", "mean cannot be {}", to_string(dtype));
    }
    if (n_ == 0 && axes_[0] == 0) refuse("n", "is 0, so there is nothing to reduce");
    const OperandSpec input{dense(sizes())};
    if (is_top_k()) return {{input}, {Layout{DType::i32, {n_, h_, w_, top_}}}};
    const DType result = name_ == "argmax" ? DType::i64 : dtype;
    return {{input}, {dense(result, reduced_shape(sizes(), options()), channels_last_)}};
  }

  void run(Context& ctx, const Operands& operands) const override {
    if (is_top_k()) {
      // A workload has one output, and the indices tell more than the values.
      if (values_.data() == nullptr) values_ = ctx.empty(dtype, operands.out.shape());
      return top_k(ctx, rows_of(operands[x]), values_, operands.out);
    }
    if (name_ == "argmax") {
      const auto axis =
          axes_.size() == 1 ? std::optional{static_cast<int>(axes_[0])} : std::nullopt;
      return argmax(ctx, operands[x], operands.out, {axis, true});
    }
    constexpr std::array functions{sum, mean, amax, amin};
    functions[static_cast<std::size_t>(std::ranges::find(names, name_) - names.begin())](
        ctx, operands[x], operands.out, options());
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    if (!is_top_k()) {
      return reference::reduction(name_, on_host[x], options(), on_host.out.dtype(), index);
    }
    return {static_cast<double>(reference::top_k(rows_of(on_host[x]), index[3] + 1, index).back())};
  }

  double reference_cost(std::int64_t outputs) const override {
    if (is_top_k()) return 20 * static_cast<double>(c_);
    return static_cast<double>(detail::count_of(sizes())) /
           std::max(1.0, static_cast<double>(outputs));
  }

  Baseline baseline(Rig& rig, const Trial& trial) const override {
    return copy_baseline(rig, trial, bytes_moved().value_or(0));
  }

 private:
  static ConstView rows_of(const ConstView& images) { return images.permute({0, 2, 3, 1}); }
  bool is_top_k() const { return name_ == "top_k"; }
  ReduceOptions options() const { return {axes_, true}; }

  std::string letters_;
  Dims axes_;
  std::int64_t top_ = 0;
  mutable Tensor values_;
};

}  // namespace

extern const Family reduction_family{layer_table, read_layer<AxisReduction>, AxisReduction::names,
                                     "axes,top"};

}  // namespace gemmet::tools
