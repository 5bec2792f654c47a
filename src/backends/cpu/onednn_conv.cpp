#include <atomic>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/simd.hpp"
#include "core/inline.hpp"
#include "core/strides.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"
#include "rewrites/unfuse.hpp"
#include "vendor/onednn.hpp"

namespace gemmet::detail::cpu {
namespace {

using vendor::onednn::Format;
using vendor::onednn::Primitive;

class PrimitivePlan final : public Plan {
 public:
  explicit PrimitivePlan(Primitive primitive)
      : Plan("onednn", primitive.scratch_bytes()), primitive_(std::move(primitive)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    primitive_.execute({arguments.data.a, arguments.data.b, arguments.data.bias, arguments.data.out,
                        arguments.workspace});
  }

 private:
  Primitive primitive_;
};

/// oneDNN multiplies bf16 in pairs of channels. It pairs an odd last one with whatever lies next,
/// under a weight of zero, so a NaN or an infinity spoils windows that do not hold it.
bool leaves_a_channel_unpaired(const Problem& problem) {
  const std::int64_t groups = problem.window.groups;
  const bool is_depthwise = groups > 1 && problem.b.size(0) == groups && problem.b.size(1) == 1;
  return problem.a.dtype == DType::bf16 && problem.b.size(1) % 2 != 0 && !is_depthwise;
}

GEMMET_INLINE void look_for_non_finite(const std::uint16_t* values, std::int64_t count,
                                       std::atomic<bool>* found) {
  constexpr std::uint16_t exponent = 0x7f80;
  std::uint16_t largest = 0;
  for (std::int64_t at = 0; at < count; ++at) {
    const auto own = static_cast<std::uint16_t>(values[at] & exponent);
    largest = own > largest ? own : largest;
  }
  if (largest == exponent) *found = true;
}

/// Runs another plan only if x, which is dense bf16, holds a NaN or an infinity. Looking costs far
/// less than copying every image to an even number of channels would.
class RedoIfNotFinite final : public Plan {
 public:
  RedoIfNotFinite(const Operand& x, PlanPtr exact)
      : Plan("redo", exact->workspace_bytes()),
        count_(count_of(x.shape)),
        exact_(std::move(exact)) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    const auto* const values = reinterpret_cast<const std::uint16_t*>(arguments.data.a);
    std::atomic<bool> found = false;
    parallel_for(count_, 1, [&](std::int64_t begin, std::int64_t end) {
      look_(values + begin, end - begin, &found);
    });
    if (found) exact_->run(queue, arguments);
  }

 private:
  std::int64_t count_;
  PlanPtr exact_;
  decltype(&look_for_non_finite) look_ = fastest<look_for_non_finite>();
};

/// oneDNN's activations turn NaN into 0, so only the bias is left to it.
bool onednn_fuses(const Problem& problem) {
  return !problem.residual && !problem.formula.has_scalars() && !problem.formula.has_activation();
}

/// The order that the operand is dense in, if it is channels-last or row-major.
std::optional<Dims> dense_order(const Operand& operand) {
  for (const Dims& order : {channels_last_order(operand.rank()), row_major_order(operand.rank())}) {
    if (is_dense(operand.shape, operand.strides, order)) return order;
  }
  return std::nullopt;
}

/// A dense operand in oneDNN's terms, and the same with its form left open.
struct Formats {
  Formats(const Operand& operand, std::int64_t groups)
      : Formats(operand.dtype, operand.shape,
                dense_strides(operand.shape,
                              dense_order(operand).value_or(row_major_order(operand.rank()))),
                groups) {}

  Formats(DType dtype, const Dims& shape, const Dims& strides, std::int64_t groups)
      : given(dtype, grouped({groups, shape[0] / groups}, shape, groups),
              grouped({shape[0] / groups * strides[0], strides[0]}, strides, groups)),
        open(dtype, grouped({groups, shape[0] / groups}, shape, groups), std::nullopt) {}

  static Dims grouped(const Dims& front, const Dims& dims, std::int64_t groups) {
    return groups == 1 ? dims : joined(front, part_of(dims, 1, dims.size()));
  }

  Format given;
  Format open;
};

/// oneDNN takes channels-last images, and any under a 1x1 filter, as they are. But a window over
/// many channels repays copying them to the form that it likes best.
Primitive make_primitive(const Problem& problem, const Formats& x, const Formats& w,
                         const Formats& y) {
  const auto is_last = [](const Operand& image) {
    return dense_order(image) == channels_last_order(image.rank());
  };
  const bool has_long_sums =
      problem.a.size(1) >= 64 && count_of(problem.b.shape) > problem.b.size(0) * problem.b.size(1);
  const bool is_product = is_pointwise(problem) && problem.window.groups == 1 &&
                          problem.a.dtype == DType::f32 &&
                          problem.a.size(-1) == problem.out.size(-1);
  const bool as_given = is_last(problem.a) == is_last(problem.out) &&
                        (is_product || (is_last(problem.a) && !has_long_sums));
  const auto [stride, dilation, before, after] = lists_of(problem);
  std::optional<Format> bias;
  if (problem.bias) bias.emplace(problem.bias.dtype, Dims{problem.out.size(1)}, Dims{1});
  return Primitive::convolution({as_given ? x.given : x.open, w.open, bias,
                                 as_given ? y.given : y.open, stride, dilation, before, after});
}

}  // namespace

Offer onednn_conv(const Problem& problem, const Planner& planner) {
  if (!onednn_fuses(problem)) return refusal("oneDNN does not take this epilogue");
  if (!dense_order(problem.out)) return refusal("out is not dense");
  if (exceeds_int32(problem)) return split_huge(problem, planner);
  for (int dim = 2; dim < problem.out.rank(); ++dim) {
    const WindowAxis& axis = problem.window.at(dim);
    // Its kernels are not made for windows that hold only padding, or that step over the image.
    if (std::max(axis.before, axis.after) > (problem.b.size(dim) - 1) * axis.dilation ||
        std::max(axis.stride, axis.dilation) > problem.a.size(dim)) {
      return refusal("a window may hold no input");
    }
  }

  Recipe recipe{problem, planner};
  Refs operands = recipe.operands();
  const int rank = problem.out.rank();
  for (Ref* input : {&operands.a, &operands.b}) {
    if (!dense_order(*input)) {
      *input = recipe.stage(*input, input->shape, channels_last_order(rank));
    }
  }
  if (operands.bias && operands.bias.stride(1) != 1) {
    const Dims shape{operands.bias.size(1)};
    operands.bias = recipe.stage(operands.bias.with(shape, {operands.bias.stride(1)}), shape, {0});
  }

  Problem dense = problem;
  dense.a = operands.a;
  Refs dense_operands = recipe.operands();
  dense_operands.a = operands.a;
  const Formats x{operands.a, 1};
  const Formats w{operands.b, problem.window.groups};
  const Formats y{operands.out, 1};
  Primitive convolution = make_primitive(dense, x, w, y);

  const auto buffer_for = [&](const Format& format, std::optional<Slot> holds) {
    return recipe.scratch(DType::u8, {format.bytes()}, {0}, holds);
  };
  const auto reorder = [&](const Ref& source, const Format& from, const Ref& destination,
                           const Format& to) {
    recipe.step(std::make_shared<PrimitivePlan>(Primitive::reorder(from, to)),
                {.a = source, .out = destination});
  };
  const auto bring = [&](Slot slot, const Format& given, const Format& wanted) {
    if (given == wanted) return;
    const Ref source = std::exchange(operands[slot], buffer_for(wanted, slot));
    reorder(source, given, operands[slot], wanted);
  };
  bring(Slot::a, x.given, convolution.source());
  bring(Slot::b, w.given, convolution.weights());
  const Ref out = operands.out;
  const Format result = convolution.destination();
  if (result != y.given) operands.out = buffer_for(result, std::nullopt);
  recipe.step(std::make_shared<PrimitivePlan>(std::move(convolution)), operands);
  if (result != y.given) reorder(operands.out, result, out, y.given);
  if (leaves_a_channel_unpaired(problem)) {
    Offer exact = tiled_conv(dense, planner);
    if (!exact) return exact;
    recipe.step(std::make_shared<RedoIfNotFinite>(dense.a, std::move(exact.plan)), dense_operands);
  }
  return or_tiled(recipe.finish("onednn"), problem, planner);
}

Offer onednn_conv_unfused(const Problem& problem, const Planner& planner) {
  if (onednn_fuses(problem)) return refusal("there is nothing to unfuse");
  // Without a kernel of oneDNN's, tiles do the whole epilogue as they go.
  Problem bare = problem;
  bare.residual = {};
  bare.formula = {};
  if (Offer kernel = onednn_conv(bare, planner); !kernel) return kernel;
  return unfuse(problem, planner, onednn_fuses);
}

}  // namespace gemmet::detail::cpu
