#include "bench/layers.hpp"

#include "reference/layers.hpp"

namespace gemmet::tools {
namespace {

using Name = Layer::Name;

const Dims channels_to_end{0, 2, 3, 1};

ConstView row_of(const ConstView& b, std::int64_t row) {
  return b.slice(0, row, row + 1).reshape({-1});
}

template <class Options>
Options window_of(const Layer& layer) {
  return {.stride = layer.stride, .padding = layer.pad};
}

}  // namespace

NormParameters::NormParameters(const ConstView& b)
    : scale(row_of(b, 0)), bias(row_of(b, 1)), mean(row_of(b, 2)), variance(row_of(b, 3)) {}

void run(Context& ctx, const Layer& layer, const Operands& operands) {
  const ConstView& x = operands.a;
  const View& out = operands.out;
  switch (layer.name) {
    case Name::activate: return activate(ctx, x, with_default_parameter(layer.activation), out);
    case Name::copy:
    case Name::transpose: return copy(ctx, x, out);
    case Name::fill: return fill(ctx, fill_value, out);
    case Name::max_pool:
      return max_pool(ctx, x, layer.window, out, window_of<MaxPoolOptions>(layer));
    case Name::avg_pool:
      return avg_pool(ctx, x, layer.window, out, window_of<AvgPoolOptions>(layer));
    case Name::global_max_pool: return global_max_pool(ctx, x, out);
    case Name::global_avg_pool: return global_avg_pool(ctx, x, out);
    case Name::softmax: return softmax(ctx, x, out, {.axis = 1});
    case Name::log_softmax: return log_softmax(ctx, x, out, {.axis = 1});
    default: break;
  }
  const auto [scale, bias, mean, variance] = NormParameters{operands.b};
  if (layer.name == Name::batch_norm) return batch_norm(ctx, x, mean, variance, out, {scale, bias});
  if (layer.name == Name::rms_norm) {
    return rms_norm(ctx, x.permute(channels_to_end), out.permute(channels_to_end), {scale});
  }
  layer_norm(ctx, x.permute(channels_to_end), out.permute(channels_to_end), {scale, bias});
}

reference::Expected expect(const Layer& layer, const Operands& on_host, const Dims& index) {
  const ConstView& x = on_host.a;
  const auto channel = static_cast<std::size_t>(index[1]);
  switch (layer.name) {
    case Name::activate:
      return reference::activate(x, with_default_parameter(layer.activation), x, {}, index);
    case Name::copy:
    case Name::transpose:
      return reference::converted(reference::read(x, index), on_host.out.dtype());
    case Name::fill: return {fill_value};
    case Name::max_pool:
    case Name::global_max_pool:
      return reference::max_pool(x, layer.window_sizes(), window_of<MaxPoolOptions>(layer), index)
          .value;
    case Name::avg_pool:
    case Name::global_avg_pool:
      return reference::avg_pool(x, layer.window_sizes(), window_of<AvgPoolOptions>(layer), index);
    case Name::softmax:
    case Name::log_softmax:
      return reference::softmax(x, {.axis = 1}, layer.name == Name::log_softmax, index)[channel];
    default: break;
  }
  const auto [scale, bias, mean, variance] = NormParameters{on_host.b};
  if (layer.name == Name::batch_norm) {
    return reference::batch_norm(x, mean, variance, {scale, bias}, index);
  }
  const bool is_centred = layer.name == Name::layer_norm;
  return reference::norm(x.permute(channels_to_end),
                         {scale, is_centred ? std::optional{bias} : std::nullopt}, is_centred,
                         {index[0], index[2], index[3], 0})
      .values[channel];
}

}  // namespace gemmet::tools
