// Copies and fills with no kernel of gemmet's own.

#include "backends/rocm/common/host_loop.hpp"
#include "backends/rocm/common/passes.hpp"
#include "backends/rocm/elementwise/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::rocm {
namespace {

constexpr HostLoop::Takes pitched_rows{
    [](const Axis& vector) { return vector.x == 1 && vector.out == 1; },
    [](const Axis& vector, const Axis& batch) {
      return std::min(batch.x, batch.out) >= vector.size &&
             std::max(batch.x, batch.out) <= int32_limit / vector_bytes;
    }};

bool only_moves(const CopyProblem& problem) {
  return problem.x.conjugate == problem.out.conjugate && problem.x.shape == problem.out.shape;
}

bool is_broadcast(const Operand& operand, int dim) {
  return operand.shape[dim] > 1 && operand.strides[dim] == 0;
}

}  // namespace

Offer copy_by_hip(const CopyProblem& problem, const Planner& /*planner*/) {
  if (!only_moves(problem)) return refusal("it only moves elements");
  const std::int64_t size = bytes_of(problem.out.dtype);
  return offer_calls<CopyProblem>(
      "lines", [loop = HostLoop{problem.x, problem.out, pitched_rows}, size](
                   rocblas::Handle& handle, const CopyArguments& arguments) {
        if (loop.is_in_place(arguments.data.x, arguments.data.out)) return;
        const auto bytes = [size](std::int64_t count) {
          return static_cast<std::size_t>(count * size);
        };
        loop.for_each(arguments.data.x, arguments.data.out, [&](const VectorBatch& vectors) {
          const auto memory = [&](std::byte* first, std::int64_t pitch) {
            return vendor::Memory{first,
                                  bytes(((vectors.batch.size - 1) * pitch) + vectors.vector.size)};
          };
          const vendor::Memory from = memory(vectors.x, vectors.batch.x);
          const vendor::Memory to = memory(vectors.out, vectors.batch.out);
          if (vectors.batch.size == 1) return hip::copy(from, to, handle.stream());
          hip::copy_lines(from, to,
                          {static_cast<std::size_t>(vectors.batch.size), bytes(vectors.vector.size),
                           bytes(vectors.batch.x), bytes(vectors.batch.out)},
                          handle.stream());
        });
      });
}

Offer copy_by_rocblas(const CopyProblem& problem, const Planner& /*planner*/) {
  const std::int64_t bytes = bytes_of(problem.out.dtype);
  if (bytes < 4) return refusal("rocBLAS copies nothing under 4 bytes");
  if (!only_moves(problem)) return refusal("it only moves elements");
  // Integers are moved as the floats of their size, bit for bit.
  const DType moved = bytes == 4 ? DType::f32 : (bytes == 8 ? DType::f64 : DType::c128);
  return offer_calls<CopyProblem>(
      "rocblas", [loop = strided_batched_loop(problem.x, problem.out), moved](
                     rocblas::Handle& handle, const CopyArguments& arguments) {
        if (loop.is_in_place(arguments.data.x, arguments.data.out)) return;
        loop.for_each(arguments.data.x, arguments.data.out, [&](const VectorBatch& vectors) {
          rocblas::copy(handle, vectors.vector.size, x_of(vectors, moved), out_of(vectors, moved),
                        vectors.batch.size);
        });
      });
}

Offer copy_by_doubling(const CopyProblem& problem, const Planner& planner) {
  if (!only_moves(problem)) return refusal("it only moves elements");
  Recipe recipe{problem, planner};
  const auto all = recipe.operands();
  auto done = all;
  for (int dim = 0; dim < all.out.rank(); ++dim) {
    if (!is_broadcast(all.x, dim)) continue;
    done.x.shape[dim] = done.out.shape[dim] = 1;
  }
  if (done.out.shape == all.out.shape) return refusal("nothing repeats");
  recipe.copy(done.x, done.out);
  for (int dim = all.out.rank() - 1; dim >= 0; --dim) {
    for (std::int64_t& size = done.out.shape[dim]; size < all.out.shape[dim];) {
      const std::int64_t more = std::min(size, all.out.shape[dim] - size);
      recipe.copy(done.out.slice(dim, 0, more), done.out.slice(dim, size, more));
      size += more;
    }
  }
  return recipe.finish("doubling");
}

Offer conjugating_copy(const CopyProblem& problem, const Planner& planner) {
  if (problem.x.conjugate == problem.out.conjugate) return refusal("nothing is conjugated");
  Recipe recipe{problem, planner};
  auto all = recipe.operands();
  all.x.conjugate = all.out.conjugate = false;
  recipe.copy(all.x, all.out);
  Ref imaginary = all.out;
  imaginary.dtype = real_part_of(all.out.dtype);
  imaginary.place.offset = bytes_of(imaginary.dtype);
  for (std::int64_t& stride : imaginary.strides) stride *= 2;
  scale_pass(recipe, imaginary, Weight::minus_one);
  return recipe.finish("conjugating");
}

Offer fill_by_copying(const FillProblem& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  const Ref out = recipe.operands().out;
  Ref element = recipe.scratch(out.dtype, filled(out.rank(), 1), row_major_order(out.rank()));
  element.conjugate = out.conjugate;
  // A scratch buffer is padded to its alignment, so a whole word fits.
  const auto bytes = static_cast<std::size_t>(std::max<std::int64_t>(bytes_of(out.dtype), 4));
  const auto store = [bytes](rocblas::Handle& handle, const FillArguments& arguments) {
    store_words(std::span{arguments.pattern}.first(bytes), arguments.data.out, handle.stream());
  };
  recipe.step<FillProblem>(offer_calls<FillProblem>("pattern", store).plan, {.out = element},
                           std::identity{});
  recipe.copy(element.repeated_to(out.shape), out);
  return recipe.finish("copying");
}

}  // namespace gemmet::detail::rocm
