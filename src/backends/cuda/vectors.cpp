#include "backends/cuda/kernels/vectors.hpp"

#include "backends/cuda/backend.hpp"
#include "backends/cuda/candidates.hpp"
#include "backends/cuda/formula.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Access;
using kernels::VectorKernel;

kernels::Vectors work_of(const Problem& problem, const Operand& main) {
  return {.formula = kernel_formula(problem),
          .strides =
              for_each_slot([&](Slot slot) { return problem[slot] ? problem[slot].stride(0) : 0; }),
          .size = main.size(0),
          .result_dtype = problem.out.dtype};
}

Access access_for(const Operand& first, const Operand& second) {
  const auto allowed = [](const Operand& vector) {
    if (vector && vector.stride(0) != 1) return Access::strided;
    return vector && vector.alignment < vector_bytes ? Access::elements : Access::vectors;
  };
  return std::min(allowed(first), allowed(second));
}

void launch(const VectorKernel& kernel, std::int64_t blocks, const kernels::Vectors& work,
            const kernels::Target& target, Queue& queue) {
  vendor::cuda::check(launch_vectors(kernel, blocks, work, target, CudaQueue::of(queue).native()),
                      "gemmet's vector kernel");
}

/// The order of its sums depends on the problem alone, and not on where the vectors lie.
class Reduce final : public Plan {
 public:
  Reduce(const VectorKernel& kernel, const kernels::Vectors& work, std::int64_t blocks,
         const kernels::Target& target)
      : Plan("vectors",
             blocks > 1 ? static_cast<std::size_t>(blocks) * kernels::most_state_bytes : 0,
             blocks > 1),
        kernel_(kernel),
        work_(work),
        blocks_(blocks),
        target_(target) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    kernels::Vectors work = work_;
    bind(work.formula, arguments);
    work.states = arguments.workspace;
    work.counter = reinterpret_cast<unsigned*>(arguments.counter);
    launch(kernel_, blocks_, work, target_, queue);
  }

 private:
  VectorKernel kernel_;
  kernels::Vectors work_;
  std::int64_t blocks_;
  kernels::Target target_;
};

class Update final : public Plan {
 public:
  Update(const Problem& problem, const kernels::Target& target)
      : Plan("vectors"),
        work_(work_of(problem, problem.out)),
        routine_(problem.routine),
        access_(access_for(problem.a, problem.out)),
        target_(target) {}

  void run(Queue& queue, const Arguments& given) const override {
    kernels::Vectors work = work_;
    Arguments arguments = given;
    const Access access = access_ == Access::elements ? split_head(work, arguments.data) : access_;
    bind(work.formula, arguments);
    const VectorKernel kernel = kernels::update_kernel(routine_, work.result_dtype, access);
    work.is_shallow = work.size <= 4 * kernel.shallow_tile * target_.multiprocessors;
    launch(kernel, divide_up(work.size, work.is_shallow ? kernel.shallow_tile : kernel.tile), work,
           target_, queue);
  }

 private:
  /// Moves the vectors on to where out is aligned to a cache line, which may align x too.
  static Access split_head(kernels::Vectors& work, PerSlot<std::byte*>& data) {
    constexpr std::int64_t line_bytes = 128;
    const auto address = [](const std::byte* at) { return reinterpret_cast<std::intptr_t>(at); };
    const std::int64_t bytes = -address(data.out) & (line_bytes - 1);
    const std::int64_t head = bytes / bytes_of(work.result_dtype);
    if (head >= work.size) return Access::elements;
    work.head = static_cast<int>(head);
    work.size -= head;
    data.out += bytes;
    if (data.a != nullptr) data.a += bytes;
    return address(data.a) % vector_bytes == 0 ? Access::vectors : Access::elements;
  }

  kernels::Vectors work_;
  Routine routine_;
  Access access_;
  kernels::Target target_;
};

}  // namespace

Offer vectors(const Problem& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  if (!is_reduction(problem.routine)) return offer<Update>(problem, target);

  const VectorKernel kernel =
      kernels::reduction_kernel(problem.routine, problem.a.dtype, access_for(problem.a, problem.b));
  kernels::Vectors work = work_of(problem, problem.a);
  // All blocks run at once. Merging them takes about as long as a second tile.
  const auto most =
      static_cast<std::int64_t>(std::min(4 * static_cast<std::size_t>(target.multiprocessors),
                                         problem.workspace_limit / kernels::most_state_bytes));
  if (work.size <= 2 * kernel.tile || most < 2) return offer<Reduce>(kernel, work, 1, target);
  work.is_shallow = work.size <= most / 4 * kernel.shallow_tile;
  const std::int64_t tiles =
      divide_up(work.size, work.is_shallow ? kernel.shallow_tile : kernel.tile);
  return offer<Reduce>(kernel, work, std::min(tiles, most), target);
}

}  // namespace gemmet::detail::cuda
