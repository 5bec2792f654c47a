// Max and average pooling, with a square window or over the whole image.

#include <fmt/core.h>

#include "families/cudnn_layers.hpp"
#include "families/layer.hpp"
#include "reference/layers.hpp"

namespace gemmet::tools {
namespace {

class Pooling final : public Layer {
 public:
  static constexpr std::array<std::string_view, 4> names{"max_pool", "avg_pool", "global_max_pool",
                                                         "global_avg_pool"};

  explicit Pooling(const CsvRow& row)
      : Layer(row), is_global_(name_.starts_with("global")), is_max_(name_.ends_with("max_pool")) {
    if (is_global_) return;
    window_ = row.number("window", 1);
    stride_ = row.number("stride", 1, window_);
    pad_ = row.number("pad", 0, 0);
  }

  std::string summary() const override {
    return summary_with(is_global_ ? ""
                                   : fmt::format(" {0}x{0} s{1} p{2}", window_, stride_, pad_));
  }

  Fields fields() const override {
    Fields own = Layer::fields();
    if (!is_global_) {
      own.insert(own.end(), {{"window", window_}, {"stride", stride_}, {"pad", pad_}});
    }
    return own;
  }

  OperandSpecs operands() const override {
    refuse_complex();
    const Dims out = is_global_ ? global_pool_shape(sizes())
                                : max_pool_shape(sizes(), window_, options<MaxPoolOptions>());
    return {{OperandSpec{dense(sizes())}}, {dense(out)}};
  }

  void run(Context& ctx, const Operands& operands) const override {
    const auto& [image, out] = std::tie(operands[x], operands.out);
    if (is_global_) {
      return is_max_ ? global_max_pool(ctx, image, out) : global_avg_pool(ctx, image, out);
    }
    if (is_max_) return max_pool(ctx, image, window_, out, options<MaxPoolOptions>());
    avg_pool(ctx, image, window_, out, options<AvgPoolOptions>());
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    if (is_max_) {
      return reference::max_pool(on_host[x], window(), options<MaxPoolOptions>(), index).value;
    }
    return reference::avg_pool(on_host[x], window(), options<AvgPoolOptions>(), index);
  }

  double reference_cost(std::int64_t /*outputs*/) const override {
    return 4 * static_cast<double>(window()[0]) * static_cast<double>(window()[1]);
  }

  Baseline baseline(Rig& rig, const Trial& trial) const override {
    const Operands& first = trial.sets.front();
    if (rig.is(DeviceKind::cpu)) {
      const vendor::onednn::PoolingInfo info{onednn_format(first[x]),
                                             onednn_format(first.out),
                                             is_max_,
                                             window(),
                                             {stride_, stride_},
                                             {pad_, pad_}};
      return onednn_baseline(rig, vendor::onednn::Primitive::pooling(info));
    }
    if constexpr (has_cudnn) {
      if (rig.is(DeviceKind::cuda)) {
        return cudnn_pooling(rig, first, is_max_, window(), pad_, stride_);
      }
    }
    rig.throw_no_baseline();
  }

 private:
  Dims window() const { return is_global_ ? Dims{h_, w_} : Dims{window_, window_}; }

  template <class Options>
  Options options() const {
    return {.stride = stride_, .padding = pad_};
  }

  bool is_global_;
  bool is_max_;
  std::int64_t window_ = 1;
  std::int64_t stride_ = 1;
  std::int64_t pad_ = 0;
};

}  // namespace

extern const Family pooling_family{layer_table, read_layer<Pooling>, Pooling::names,
                                   "window,stride,pad"};

}  // namespace gemmet::tools
