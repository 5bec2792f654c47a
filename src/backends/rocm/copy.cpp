// Copies and fills with no kernel of gemmet's own.

#include "backends/rocm/candidates.hpp"
#include "backends/rocm/passes.hpp"
#include "backends/rocm/sweep.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::rocm {
namespace {

constexpr Sweep::Takes pitched_lines{[](const Axis& line) { return line.a == 1 && line.out == 1; },
                                     [](const Axis& line, const Axis& batch) {
                                       return std::min(batch.a, batch.out) >= line.size &&
                                              std::max(batch.a, batch.out) <=
                                                  int32_limit / vector_bytes;
                                     }};

bool only_moves(const Problem& problem) {
  return problem.a.conjugate == problem.out.conjugate && problem.a.shape == problem.out.shape;
}

bool repeats(const Operand& operand, int dim) {
  return operand.shape[dim] > 1 && operand.strides[dim] == 0;
}

}  // namespace

bool is_contiguous(const Problem& problem, const DeviceTraits& /*device*/) {
  return problem.out.rank() == 1 && problem.a.strides == problem.out.strides &&
         std::abs(problem.out.stride(0)) <= 1;
}

Offer copy_by_lines(const Problem& problem, const Planner& /*planner*/) {
  if (!only_moves(problem)) return refusal("it only moves elements");
  const std::int64_t size = bytes_of(problem.out.dtype);
  return offer_calls("lines", [sweep = Sweep{problem, pitched_lines}, size](
                                  rocblas::Handle& handle, const Arguments& arguments) {
    if (sweep.is_in_place(arguments)) return;
    const auto bytes = [size](std::int64_t count) {
      return static_cast<std::size_t>(count * size);
    };
    sweep.each(arguments, [&](const Patch& patch) {
      const auto memory = [&](std::byte* first, std::int64_t pitch) {
        return vendor::Memory{first, bytes(((patch.batch.size - 1) * pitch) + patch.line.size)};
      };
      const vendor::Memory from = memory(patch.a, patch.batch.a);
      const vendor::Memory to = memory(patch.out, patch.batch.out);
      if (patch.batch.size == 1) return hip::copy(from, to, handle.stream());
      hip::copy_lines(from, to,
                      {static_cast<std::size_t>(patch.batch.size), bytes(patch.line.size),
                       bytes(patch.batch.a), bytes(patch.batch.out)},
                      handle.stream());
    });
  });
}

Offer copy_by_doubling(const Problem& problem, const Planner& planner) {
  if (!only_moves(problem)) return refusal("it only moves elements");
  Recipe recipe{problem, planner};
  const Refs all = recipe.operands();
  Refs done = all;
  for (int dim = 0; dim < all.out.rank(); ++dim) {
    if (!repeats(all.a, dim)) continue;
    done.a.shape[dim] = done.out.shape[dim] = 1;
  }
  if (done.out.shape == all.out.shape) return refusal("nothing repeats");
  recipe.copy(done.a, done.out);
  for (int dim = all.out.rank() - 1; dim >= 0; --dim) {
    for (std::int64_t& size = done.out.shape[dim]; size < all.out.shape[dim];) {
      const std::int64_t more = std::min(size, all.out.shape[dim] - size);
      recipe.copy(done.out.slice(dim, 0, more), done.out.slice(dim, size, more));
      size += more;
    }
  }
  return recipe.finish("doubling");
}

Offer conjugating_copy(const Problem& problem, const Planner& planner) {
  if (problem.a.conjugate == problem.out.conjugate) return refusal("nothing is conjugated");
  Passes passes{problem, planner};
  Refs all = passes.operands();
  all.a.conjugate = all.out.conjugate = false;
  passes.copy(all.a, all.out);
  Ref imaginary = all.out;
  imaginary.dtype = real_part_of(all.out.dtype);
  imaginary.place.offset = bytes_of(imaginary.dtype);
  for (std::int64_t& stride : imaginary.strides) stride *= 2;
  passes.scale(imaginary, Weight::minus_one);
  return passes.finish("conjugating");
}

Offer fill_by_copying(const Problem& problem, const Planner& planner) {
  // A Recipe would not pass the pattern on.
  class Fill final : public Plan {
   public:
    Fill(PlanPtr copy, std::size_t bytes)
        : Plan("copying", Allocator::alignment), copy_(std::move(copy)), bytes_(bytes) {}
    void equip(Queue& queue) const override { copy_->equip(queue); }
    void run(Queue& queue, const Arguments& arguments) const override {
      store_words(std::span{arguments.pattern}.first(bytes_), arguments.workspace,
                  RocmQueue::of(queue).current());
      copy_->run(queue, {.data = {.a = arguments.workspace, .out = arguments.data.out}});
    }

   private:
    PlanPtr copy_;
    std::size_t bytes_;
  };

  Problem copy;
  copy.a = copy.out = problem.out;
  copy.a.strides = filled(problem.out.rank(), 0);
  Offer planned = planner.plan(copy);
  if (!planned) return planned;
  return offer<Fill>(planned.plan, static_cast<std::size_t>(
                                       std::max<std::int64_t>(bytes_of(problem.out.dtype), 4)));
}

Offer copy_triangle(const Problem& problem, const Planner& /*planner*/) {
  return offer_calls("rocblas", [problem](rocblas::Handle& handle, const Arguments& arguments) {
    const std::int64_t order = problem.out.size(0);
    const std::int64_t skipped = problem.triangle.is_unit ? 1 : 0;
    for (std::int64_t column = 0; column < order; ++column) {
      const std::int64_t first = problem.triangle.is_upper ? 0 : column + skipped;
      const std::int64_t count = (problem.triangle.is_upper ? column + 1 - skipped : order) - first;
      if (count == 0) continue;
      const auto part = [&](Slot slot) {
        const Operand& all = problem[slot];
        const std::int64_t step = count > 1 ? all.stride(0) : 1;
        return native_operand(
            {.dtype = all.dtype, .shape = {count}, .strides = {step}},
            arguments.data[slot] + (offset_of({first, column}, all.strides) * bytes_of(all.dtype)),
            step);
      };
      const rocblas::Output to = part(Slot::out);
      rocblas::copy(handle, count, part(Slot::a), to);
      if (problem.a.conjugate == problem.out.conjugate) continue;
      const DType real = real_part_of(problem.out.dtype);
      const auto half = static_cast<std::size_t>(bytes_of(real));
      rocblas::scal(handle, count, -1,
                    {rocblas::data_type(real),
                     {static_cast<std::byte*>(to.data()) + half, to.memory.bytes() - half},
                     2 * std::abs(to.step)});
    }
  });
}

}  // namespace gemmet::detail::rocm
