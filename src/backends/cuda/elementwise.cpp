#include "backends/cuda/kernels/elementwise.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

/// An operand's span, were its first element at address 0.
kernels::Span span_of(const Operand& operand) {
  if (!operand) return {};
  const Reach reach = reach_of(operand.shape, operand.strides);
  return {static_cast<std::uintptr_t>(reach.lowest * bytes_of(operand.dtype)),
          static_cast<std::uintptr_t>((reach.highest + 1) * bytes_of(operand.dtype))};
}

class Elementwise final : public Plan {
 public:
  Elementwise(kernels::Launcher<kernels::Elementwise> launcher, const kernels::Elementwise& work,
              const kernels::Target& target)
      : Plan("elementwise"), launcher_(launcher), work_(work), target_(target) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    kernels::Elementwise work = work_;
    bind(work.formula, arguments);
    const auto place = [](kernels::Span& span, const std::byte* first) {
      span.begin += reinterpret_cast<std::uintptr_t>(first);
      span.end += reinterpret_cast<std::uintptr_t>(first);
    };
    place(work.spans.a, arguments.data.a);
    place(work.spans.bias, arguments.data.bias);
    place(work.spans.residual, arguments.data.residual);
    place(work.spans.out, arguments.data.out);
    if (work.blends) {
      work.blend_alpha = std::exchange(work.formula.alpha, {.real = 1});
      work.blend_beta = std::exchange(work.formula.beta, {});
    }
    work.is_independent = arguments.is_independent;
    vendor::cuda::check(launcher_(work, target_, CudaQueue::of(queue).native()),
                        "gemmet's element-wise kernel");
  }

 private:
  kernels::Launcher<kernels::Elementwise> launcher_;
  kernels::Elementwise work_;
  kernels::Target target_;
};

class ContiguousCopy final : public Plan {
 public:
  explicit ContiguousCopy(std::size_t bytes) : Plan("contiguous"), bytes_(bytes) {}
  void run(Queue& queue, const Arguments& arguments) const override {
    if (arguments.data.out != arguments.data.a) {
      queue.transfer(arguments.data.out, arguments.data.a, bytes_);
    }
  }

 private:
  std::size_t bytes_;
};

kernels::ElementwiseDim dim_of(const Problem& problem, int dim) {
  return {kernels::Divisor{problem.out.shape[dim]}, problem.a ? problem.a.shape[dim] : 0,
          kernel_strides(strides_along(problem, dim))};
}

/// The source's contiguous dimension, if it is worth transposing through shared memory.
std::optional<int> dim_to_transpose(const Problem& problem) {
  constexpr std::int64_t least = 16;
  const std::optional<int> dim = transposed_dimension(problem);
  return dim && std::min(problem.a.size(*dim), problem.a.size(-1)) >= least ? dim : std::nullopt;
}

}  // namespace

Offer elementwise(const Problem& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const bool is_copy = problem.kind == Kind::copy;
  if (is_copy && problem.a.dtype != problem.out.dtype) return refusal("it does not convert");
  const bool only_moves =
      problem.kind == Kind::fill || (is_copy && problem.a.conjugate == problem.out.conjugate);
  const kernels::ElementwiseLaunchers launchers =
      only_moves ? kernels::copy_launchers(static_cast<int>(bytes_of(problem.out.dtype)))
                 : kernels::epilogue_launchers(problem.a ? problem.a.dtype : problem.out.dtype,
                                               problem.out.dtype);
  if (launchers.by_lines == nullptr) return refusal("no kernel takes these dtypes");
  const std::optional<int> across =
      launchers.transposing != nullptr ? dim_to_transpose(problem) : std::nullopt;

  kernels::Elementwise work;
  work.formula = kernel_formula(problem);
  work.blends = problem.kind == Kind::activate && problem.formula.has_scalars();
  work.spans = for_each_slot([&](Slot slot) { return span_of(problem[slot]); });
  const int inner = problem.out.rank() - 1;
  work.inner = dim_of(problem, inner);
  work.is_ragged = problem.out.stride(-1) == 1 && !lines_are_aligned(problem.out, inner);
  for (int dim = inner - 1; dim >= 0; --dim) {
    (dim == across ? work.across : work.outer[work.outer_rank++]) = dim_of(problem, dim);
  }
  return offer<Elementwise>(across ? launchers.transposing : launchers.by_lines, work, target);
}

Offer contiguous_copy(const Problem& problem, const Planner& /*planner*/) {
  const Operand& out = problem.out;
  if (out.rank() != 1 || !is_dense(out.shape, out.strides, {0}) || problem.a.shape != out.shape ||
      problem.a.strides != out.strides || problem.a.dtype != out.dtype ||
      problem.a.conjugate != out.conjugate) {
    return refusal("the elements are not contiguous");
  }
  return offer<ContiguousCopy>(static_cast<std::size_t>(out.size(0) * bytes_of(out.dtype)));
}

}  // namespace gemmet::detail::cuda
