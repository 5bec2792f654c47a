#include "backends/common/errata.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/redo.hpp"
#include "core/strides.hpp"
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

/// A convolution, or with CopyProblem a reorder.
template <class P>
class PrimitivePlan final : public PlanFor<P> {
 public:
  explicit PrimitivePlan(Primitive primitive)
      : PlanFor<P>("onednn", primitive.scratch_bytes()), primitive_(std::move(primitive)) {}

  std::size_t held_bytes() const override { return primitive_.held_bytes(); }

  void run(Queue& /*queue*/, const ArgumentsFor<P>& arguments) const override {
    const TeamLock lock;
    const vendor::ThreadCountScope threads{thread_count()};
    const auto& data = arguments.data;
    if constexpr (std::is_same_v<P, ConvProblem>) {
      primitive_.execute({data.x, data.w, data.bias, data.out, arguments.workspace});
    } else {
      primitive_.execute({data.x, nullptr, nullptr, data.out, arguments.workspace});
    }
  }

 private:
  Primitive primitive_;
};

const Erratum* erratum_of(std::string_view name, const ConvProblem& problem,
                          Remedy remedy = Remedy::pass_over) {
  return find_erratum(
      {.library = VendorLibrary::onednn, .version = vendor::onednn::version(), .name = name},
      problem, remedy);
}

/// oneDNN is given only the bias.
bool onednn_fuses(const ConvProblem& problem) {
  return !problem.residual && !problem.epilogue.has_scalars() && !problem.epilogue.has_activation();
}

/// The order that the operand is dense in, if it is channels-last or row-major.
std::optional<Dims> dense_order(const Operand& operand) {
  for (const Dims& order : {channels_last_order(operand.rank()), row_major_order(operand.rank())}) {
    if (is_dense(operand.shape, operand.strides, order)) return order;
  }
  return std::nullopt;
}

/// A dense operand in oneDNN's terms, and the same with its format left to oneDNN
/// (format_tag::any).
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
/// many channels is worth a reorder to the blocked format that it prefers.
Primitive make_primitive(const ConvProblem& problem, const Formats& x, const Formats& w,
                         const Formats& y) {
  const auto is_last = [](const Operand& image) {
    return dense_order(image) == channels_last_order(image.rank());
  };
  const bool has_long_k =
      problem.x.size(1) >= 64 && count_of(problem.w.shape) > problem.w.size(0) * problem.w.size(1);
  const bool is_gemm = is_pointwise(problem) && problem.groups == 1 &&
                       problem.x.dtype == DType::f32 && problem.x.size(-1) == problem.out.size(-1);
  const bool as_given = is_last(problem.x) == is_last(problem.out) &&
                        (is_gemm || (is_last(problem.x) && !has_long_k));
  const auto [stride, dilation, before, after] = lists_of(problem);
  std::optional<Format> bias;
  if (problem.bias) bias.emplace(problem.bias.dtype, Dims{problem.out.size(1)}, Dims{1});
  return Primitive::convolution(
      {as_given ? x.given : x.open, w.open, bias, as_given ? y.given : y.open, stride, dilation,
       before, after},
      [&](std::string_view name) { return erratum_of(name, problem) != nullptr; });
}

}  // namespace

Offer onednn_conv(const ConvProblem& problem, const Planner& planner) {
  const ForkGuard guard;
  if (const Erratum* const erratum = erratum_of("", problem)) return refusal(to_text(*erratum));
  if (!onednn_fuses(problem)) return refusal("oneDNN does not take this epilogue");
  if (!dense_order(problem.out)) return refusal("out is not dense");
  if (exceeds_int32(problem)) return split_huge(problem, planner);
  for (int dim = 2; dim < problem.out.rank(); ++dim) {
    const WindowAxis& axis = problem.window.at(dim);
    // Its kernels are not made for windows that hold only padding, or that step over the image.
    if (std::max(axis.before, axis.after) > (problem.w.size(dim) - 1) * axis.dilation ||
        std::max(axis.stride, axis.dilation) > problem.x.size(dim)) {
      return refusal("a window may hold no input");
    }
  }

  // A primitive's blocking and scratch are for the thread count that it was made under.
  const vendor::ThreadCountScope threads{thread_count()};
  Recipe recipe{problem, planner};
  Refs<ConvProblem> operands = recipe.operands();
  const int rank = problem.out.rank();
  for (Ref* input : {&operands.x, &operands.w}) {
    if (!dense_order(*input)) {
      *input = recipe.stage(*input, input->shape, channels_last_order(rank));
    }
  }
  if (operands.bias && operands.bias.stride(1) != 1) {
    const Dims shape{operands.bias.size(1)};
    operands.bias = recipe.stage(operands.bias.with(shape, {operands.bias.stride(1)}), shape, {0});
  }

  ConvProblem dense = problem;
  dense.x = operands.x;
  dense.w = operands.w;
  Refs<ConvProblem> dense_operands = recipe.operands();
  dense_operands.x = operands.x;
  dense_operands.w = operands.w;
  const Formats x{operands.x, 1};
  const Formats w{operands.w, problem.groups};
  const Formats y{operands.out, 1};
  Primitive convolution = make_primitive(dense, x, w, y);
  // Every instruction that multiplies bf16 or rounds to it flushes subnormals.
  RedoConditions redo{.if_not_finite = std::nullopt, .if_flushed = problem.x.dtype == DType::bf16};
  if (erratum_of(convolution.name(), problem, Remedy::redo) != nullptr) {
    // A NaN that a kernel spreads comes from x, which is usually smaller than out and so cheaper to
    // scan. But an AMX kernel's may come from its scratchpad. Either scan costs far less than
    // padding every image's channels would.
    redo.if_not_finite = convolution.name().find("amx") != std::string_view::npos
                             ? ConvProblem::position_of("out")
                             : ConvProblem::position_of("x");
  }

  const auto buffer_for = [&](const Format& format, std::optional<std::size_t> holds) {
    return recipe.scratch(DType::u8, {format.bytes()}, {0}, holds);
  };
  const auto reorder = [&](const Ref& source, const Format& from, const Ref& destination,
                           const Format& to) {
    recipe.step<CopyProblem>(
        std::make_shared<PrimitivePlan<CopyProblem>>(Primitive::reorder(from, to)),
        {.x = source, .out = destination});
  };
  const auto reorder_input = [&](std::size_t position, const Format& given, const Format& wanted) {
    if (given == wanted) return;
    Ref& input = operand_at(operands, position);
    const Ref source = std::exchange(input, buffer_for(wanted, position));
    reorder(source, given, input, wanted);
  };
  reorder_input(ConvProblem::position_of("x"), x.given, convolution.source());
  reorder_input(ConvProblem::position_of("w"), w.given, convolution.weights());
  const Ref out = operands.out;
  const Format result = convolution.destination();
  if (result != y.given) operands.out = buffer_for(result, std::nullopt);
  recipe.step<ConvProblem>(std::make_shared<PrimitivePlan<ConvProblem>>(std::move(convolution)),
                           operands);
  if (result != y.given) reorder(operands.out, result, out, y.given);
  if (redo.if_flushed || redo.if_not_finite) {
    Offer exact = tiled_conv(dense, planner);
    if (!exact) return exact;
    add_redo(recipe, dense_operands, redo, std::move(exact.plan));
  }
  return or_tiled(recipe.finish("onednn"), problem, planner);
}

Offer onednn_conv_unfused(const ConvProblem& problem, const Planner& planner) {
  if (onednn_fuses(problem)) return refusal("there is nothing to unfuse");
  // If oneDNN has no kernel, tiled_conv is better, as it fuses the whole epilogue.
  ConvProblem bare = problem;
  bare.residual = {};
  bare.epilogue = {};
  if (Offer kernel = onednn_conv(bare, planner); !kernel) return kernel;
  return unfuse(problem, planner, onednn_fuses);
}

}  // namespace gemmet::detail::cpu
