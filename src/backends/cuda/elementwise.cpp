#include "backends/cuda/kernels/elementwise.hpp"

#include "backends/cuda/backend.hpp"
#include "backends/cuda/candidates.hpp"
#include "backends/cuda/formula.hpp"
#include "backends/cuda/queue.hpp"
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
  Elementwise(kernels::ElementwiseLauncher launcher, const kernels::Elementwise& work,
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
    work.is_independent = arguments.is_independent;
    vendor::cuda::check(launcher_(work, target_, CudaQueue::of(queue).native()),
                        "gemmet's element-wise kernel");
  }

 private:
  kernels::ElementwiseLauncher launcher_;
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
          for_each_slot([&](Slot slot) { return problem[slot] ? problem[slot].strides[dim] : 0; })};
}

/// Whether some line of out starts inside a 16-byte vector.
bool has_ragged_lines(const Operand& out) {
  if (out.stride(-1) != 1) return false;
  std::uint64_t alignment = out.alignment;
  for (int dim = 0; dim + 1 < out.rank(); ++dim) {
    alignment =
        alignment_of(static_cast<std::uint64_t>(out.strides[dim] * bytes_of(out.dtype)), alignment);
  }
  return alignment < vector_bytes;
}

/// The source's contiguous dimension, if it is worth transposing through shared memory.
std::optional<int> dim_to_transpose(const Problem& problem) {
  constexpr std::int64_t least = 16;
  const Operand& source = problem.a;
  if (!source || source.size(-1) < least || source.stride(-1) == 1) return std::nullopt;
  for (int dim = 0; dim + 1 < source.rank(); ++dim) {
    if (source.strides[dim] == 1 && source.shape[dim] >= least) return dim;
  }
  return std::nullopt;
}

}  // namespace

Offer elementwise(const Problem& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const bool only_moves =
      problem.kind != Kind::epilogue && problem.a.conjugate == problem.out.conjugate;
  const kernels::ElementwiseLaunchers launchers =
      only_moves ? kernels::copy_launchers(static_cast<int>(bytes_of(problem.out.dtype)))
                 : kernels::epilogue_launchers(problem.a ? problem.a.dtype : problem.out.dtype,
                                               problem.out.dtype);
  if (launchers.by_lines == nullptr) return refusal("no kernel takes these dtypes");
  const std::optional<int> across =
      launchers.transposing != nullptr ? dim_to_transpose(problem) : std::nullopt;

  kernels::Elementwise work;
  work.formula = kernel_formula(problem);
  work.spans = for_each_slot([&](Slot slot) { return span_of(problem[slot]); });
  const int inner = problem.out.rank() - 1;
  work.inner = dim_of(problem, inner);
  work.is_ragged = has_ragged_lines(problem.out);
  for (int dim = inner - 1; dim >= 0; --dim) {
    (dim == across ? work.across : work.outer[work.outer_rank++]) = dim_of(problem, dim);
  }
  return offer<Elementwise>(across ? launchers.transposing : launchers.by_lines, work, target);
}

Offer contiguous_copy(const Problem& problem, const Planner& /*planner*/) {
  const Operand& out = problem.out;
  if (out.rank() != 1 || !is_dense(out.shape, out.strides, {0}) || problem.a.shape != out.shape ||
      problem.a.strides != out.strides || problem.a.conjugate != out.conjugate) {
    return refusal("the elements are not contiguous");
  }
  return offer<ContiguousCopy>(static_cast<std::size_t>(out.size(0) * bytes_of(out.dtype)));
}

}  // namespace gemmet::detail::cuda
