#include <atomic>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/simd.hpp"
#include "core/inline.hpp"
#include "core/strides.hpp"
#include "plan/errata.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"
#include "rewrites/unfuse.hpp"
#include "vendor/onednn.hpp"
#include "vendor/openmp.hpp"

namespace gemmet::detail::cpu {
namespace {

using vendor::onednn::Format;
using vendor::onednn::Primitive;

class PrimitivePlan final : public Plan {
 public:
  explicit PrimitivePlan(Primitive primitive)
      : Plan("onednn", primitive.scratch_bytes()), primitive_(std::move(primitive)) {}

  std::size_t held_bytes() const override { return primitive_.held_bytes(); }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const Turn turn;
    const vendor::ThreadCountScope threads{thread_count()};
    primitive_.execute({arguments.data.a, arguments.data.b, arguments.data.bias, arguments.data.out,
                        arguments.workspace});
  }

 private:
  Primitive primitive_;
};

template <class Bits, Bits Exponent>
GEMMET_INLINE void look_for_non_finite(const std::byte* data, std::int64_t begin, std::int64_t end,
                                       std::atomic<bool>* found) {
  const auto* const values = reinterpret_cast<const Bits*>(data);
  Bits largest = 0;
  for (std::int64_t at = begin; at < end; ++at) {
    const auto own = static_cast<Bits>(values[at] & Exponent);
    largest = own > largest ? own : largest;
  }
  if (largest == Exponent) *found = true;
}

auto non_finite_finder(DType dtype) {
  if (dtype == DType::bf16) return fastest<look_for_non_finite<std::uint16_t, 0x7f80>>();
  if (dtype == DType::f16) return fastest<look_for_non_finite<std::uint16_t, 0x7c00>>();
  return fastest<look_for_non_finite<std::uint32_t, 0x7f800000>>();
}

/// Runs another plan only if a dense operand holds a NaN or an infinity. Looking costs far less
/// than copying every image to more channels would.
class RedoIfNotFinite final : public Plan {
 public:
  RedoIfNotFinite(const Problem& problem, Slot slot, PlanPtr exact)
      : Plan("redo", exact->workspace_bytes()),
        slot_(slot),
        count_(count_of(problem[slot].shape)),
        exact_(std::move(exact)),
        look_(non_finite_finder(problem[slot].dtype)) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    std::atomic<bool> found = false;
    parallel_for(count_, 1, [&](std::int64_t begin, std::int64_t end) {
      look_(arguments.data[slot_], begin, end, &found);
    });
    if (found) exact_->run(queue, arguments);
  }

 private:
  Slot slot_;
  std::int64_t count_;
  PlanPtr exact_;
  decltype(non_finite_finder(DType::f32)) look_;
};

const Erratum* erratum_of(std::string_view name, const Problem& problem,
                          Remedy remedy = Remedy::pass_over) {
  return find_erratum(
      {.library = VendorLibrary::onednn, .version = vendor::onednn::version(), .name = name},
      problem, remedy);
}

/// Only the bias is left to it.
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
  return Primitive::convolution(
      {as_given ? x.given : x.open, w.open, bias, as_given ? y.given : y.open, stride, dilation,
       before, after},
      [&](std::string_view name) { return erratum_of(name, problem) != nullptr; });
}

}  // namespace

Offer onednn_conv(const Problem& problem, const Planner& planner) {
  const ForkGuard guard;
  if (const Erratum* const erratum = erratum_of("", problem)) return refusal(to_text(*erratum));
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

  // A primitive's blocking and scratch are for the thread count that it was made under.
  const vendor::ThreadCountScope threads{thread_count()};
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
  const bool may_spread_nan = erratum_of(convolution.name(), problem, Remedy::redo) != nullptr;
  // A stray read of x shows in x, which is mostly the smaller. An AMX kernel's may be of scratch.
  const Slot witness =
      convolution.name().find("amx") != std::string_view::npos ? Slot::out : Slot::a;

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
  if (may_spread_nan) {
    Offer exact = tiled_conv(dense, planner);
    if (!exact) return exact;
    recipe.step(std::make_shared<RedoIfNotFinite>(dense, witness, std::move(exact.plan)),
                dense_operands);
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
