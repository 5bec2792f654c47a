#include "backends/cuda/elementwise/elementwise.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/elementwise/candidates.hpp"

namespace gemmet::detail::cuda {
namespace {

using Params = kernels::ElementwiseParams;

/// What all four families lower to: out = epilogue(x), where any input may be absent.
struct Pass {
  Operand x{};
  Operand bias{};
  Operand residual{};
  Operand out{};
  Epilogue epilogue{};
  /// Whether elements are copied bit for bit.
  bool only_copies = false;
  /// Whether alpha and beta apply after the activation.
  bool blends = false;
};

void bind_operands(Params& params, const CopyArguments& arguments) {
  params.x = arguments.data.x;
  params.epilogue.data.out = arguments.data.out;
}

void bind_operands(Params& params, const FillArguments& arguments) {
  params.epilogue.data.out = arguments.data.out;
  params.pattern = std::bit_cast<uint4>(arguments.pattern);
}

void bind_operands(Params& params, const EpilogueArguments& arguments) {
  params.x = arguments.data.x;
  bind(params.epilogue, arguments);
  // With no x there is nothing to scale, and an infinite alpha must not turn its 0 into NaN.
  if (params.x == nullptr) params.epilogue.alpha = {.real = 1};
}

void bind_operands(Params& params, const ActivateArguments& arguments) {
  params.x = arguments.data.x;
  params.epilogue.data.out = arguments.data.out;
  params.blend_alpha = kernel_factor(arguments.alpha);
  params.blend_beta = kernel_factor(arguments.beta);
}

/// Makes the relative spans absolute, once the pointers are bound.
void rebase_spans(Params& params) {
  const auto rebase = [](kernels::Span& span, const void* first) {
    span.begin += reinterpret_cast<std::uintptr_t>(first);
    span.end += reinterpret_cast<std::uintptr_t>(first);
  };
  rebase(params.spans.x, params.x);
  rebase(params.spans.bias, params.epilogue.data.bias);
  rebase(params.spans.residual, params.epilogue.data.residual);
  rebase(params.spans.out, params.epilogue.data.out);
}

template <class P>
class ElementwisePlan final : public PlanFor<P> {
 public:
  ElementwisePlan(kernels::Launcher<Params> launcher, const Params& params,
                  const kernels::Target& target)
      : PlanFor<P>("elementwise"), launcher_(launcher), params_(params), target_(target) {}

  void run(Queue& queue, const ArgumentsFor<P>& arguments) const override {
    Params params = params_;
    bind_operands(params, arguments);
    rebase_spans(params);
    params.is_independent = arguments.is_independent;
    vendor::cuda::check(launcher_(params, target_, CudaQueue::of(queue).native()),
                        "gemmet's element-wise kernel");
  }

 private:
  kernels::Launcher<Params> launcher_;
  Params params_;
  kernels::Target target_;
};

class DriverCopy final : public PlanFor<CopyProblem> {
 public:
  explicit DriverCopy(std::size_t bytes) : PlanFor("contiguous"), bytes_(bytes) {}
  void run(Queue& queue, const Arguments& arguments) const override {
    if (arguments.data.out != arguments.data.x) {
      queue.transfer(arguments.data.out, arguments.data.x, bytes_);
    }
  }

 private:
  std::size_t bytes_;
};

kernels::ElementwiseDim dim_of(const Pass& pass, int dim) {
  return {
      kernels::Divisor{pass.out.size(dim)},
      pass.x.size(dim),
      {pass.x.stride(dim), pass.bias.stride(dim), pass.residual.stride(dim), pass.out.stride(dim)}};
}

/// x's contiguous dimension, if it is worth transposing through shared memory.
std::optional<int> dim_to_transpose(const Operand& x) {
  constexpr std::int64_t least = 16;
  const std::optional<int> dim = transposed_dimension(x);
  return dim && std::min(x.size(*dim), x.size(-1)) >= least ? dim : std::nullopt;
}

Params params_of(const Pass& pass, std::optional<int> transposed) {
  Params params;
  params.conjugate_x = pass.x.conjugate;
  params.epilogue = kernel_epilogue(pass);
  params.epilogue.alpha = {.real = 1};
  params.blends = pass.blends;
  params.spans = {span_of(pass.x), span_of(pass.bias), span_of(pass.residual), span_of(pass.out)};
  const int inner = pass.out.rank() - 1;
  params.inner = dim_of(pass, inner);
  params.is_unaligned = pass.out.stride(-1) == 1 && !rows_are_aligned(pass.out, inner);
  for (int dim = inner - 1; dim >= 0; --dim) {
    (dim == transposed ? params.transposed : params.outer[params.outer_rank++]) = dim_of(pass, dim);
  }
  return params;
}

template <class P>
Offer offer_pass(const Pass& pass, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const DType dtype = pass.out.dtype;
  const kernels::ElementwiseLaunchers launchers =
      pass.only_copies ? kernels::copy_launchers(static_cast<int>(bytes_of(dtype)))
                       : kernels::epilogue_launchers(pass.x ? pass.x.dtype : dtype, dtype);
  if (launchers.by_rows == nullptr) return refusal("no kernel takes these dtypes");
  const std::optional<int> transposed =
      launchers.transposing != nullptr ? dim_to_transpose(pass.x) : std::nullopt;
  return offer<ElementwisePlan<P>>(transposed ? launchers.transposing : launchers.by_rows,
                                   params_of(pass, transposed), target);
}

}  // namespace

Offer elementwise(const CopyProblem& problem, const Planner& planner) {
  if (problem.x.dtype != problem.out.dtype) return refusal("it does not convert");
  return offer_pass<CopyProblem>({.x = problem.x,
                                  .out = problem.out,
                                  .only_copies = problem.x.conjugate == problem.out.conjugate},
                                 planner);
}

Offer elementwise(const FillProblem& problem, const Planner& planner) {
  return offer_pass<FillProblem>({.out = problem.out, .only_copies = true}, planner);
}

Offer elementwise(const EpilogueProblem& problem, const Planner& planner) {
  return offer_pass<EpilogueProblem>({.x = problem.x,
                                      .bias = problem.bias,
                                      .residual = problem.residual,
                                      .out = problem.out,
                                      .epilogue = problem.epilogue},
                                     planner);
}

Offer elementwise(const ActivateProblem& problem, const Planner& planner) {
  return offer_pass<ActivateProblem>({.x = problem.x,
                                      .out = problem.out,
                                      .epilogue = problem.epilogue,
                                      .blends = problem.epilogue.has_scalars()},
                                     planner);
}

Offer driver_copy(const CopyProblem& problem, const Planner& /*planner*/) {
  const Operand& x = problem.x;
  const Operand& out = problem.out;
  if (out.rank() != 1 || !is_dense(out.shape, out.strides, {0}) || x.shape != out.shape ||
      x.strides != out.strides || x.dtype != out.dtype || x.conjugate != out.conjugate) {
    return refusal("the elements are not contiguous");
  }
  return offer<DriverCopy>(static_cast<std::size_t>(out.size(0) * bytes_of(out.dtype)));
}

}  // namespace gemmet::detail::cuda
