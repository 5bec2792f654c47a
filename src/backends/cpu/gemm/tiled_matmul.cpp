#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/tiled_gemm.hpp"
#include "backends/cpu/gemm/candidates.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

bool is_row_major(const Operand& matrix) {
  if (matrix.size(-1) == 1 || matrix.size(-2) == 1) return matrix.size(-2) == 1;
  return std::abs(matrix.stride(-1)) <= std::abs(matrix.stride(-2));
}

Dims batch_of(const MatmulProblem& problem) {
  return part_of(problem.out.shape, 0, problem.out.rank() - 2);
}

class TiledMatmul final : public TiledGemm<MatmulProblem> {
 public:
  TiledMatmul(const MatmulProblem& problem, const Tiling& tiling)
      : TiledGemm(problem, tiling,
                  {is_row_major(problem.a), is_row_major(problem.b), is_row_major(problem.out)}),
        batch_(batch_of(problem)) {}

 private:
  /// Calls `visit(index, dim, count, values)` for each contiguous row or column of the block's
  /// buffer.
  template <class Visit>
  void for_each_vector(const Block& block, bool by_rows, const Visit& visit) const {
    const Dims corner =
        joined(index_at(block.matrix, batch_), {block.rows.begin, block.columns.begin});
    const std::int64_t length = by_rows ? block.columns.count : block.rows.count;
    const std::int64_t vectors = by_rows ? block.rows.count : block.columns.count;
    parallel_for(vectors, length, [&](std::int64_t begin, std::int64_t end) {
      Dims index = corner;
      const int across = batch_.size() + (by_rows ? 0 : 1);
      for (std::int64_t vector = begin; vector < end; ++vector) {
        index[across] = corner[across] + vector;
        visit(index, by_rows ? -1 : -2, length,
              block.values + (vector * length * accumulator_bytes()));
      }
    });
  }

  void pack(const InputLoader& load, const std::byte* first, const Operand& input, bool by_rows,
            const Block& block) const {
    for_each_vector(
        block, by_rows, [&](const Dims& index, int dim, std::int64_t count, std::byte* values) {
          load(first, offset_of(index, input.strides), input.stride(dim), count, values);
        });
  }

  void pack_a(const std::byte* a, const Block& block) const override {
    pack(stages().load_a, a, problem().a, row_major().a, block);
  }

  void pack_b(const std::byte* b, const Block& block) const override {
    pack(stages().load_b, b, problem().b, row_major().b, block);
  }

  void store(const EpilogueParams& params, const Block& block) const override {
    const RowEpilogue& epilogue = stages().epilogue;
    for_each_vector(block, row_major().out,
                    [&](const Dims& index, int dim, std::int64_t count, std::byte* values) {
                      epilogue.apply(params, values, epilogue.row_at(index, dim, count));
                    });
  }

  Dims batch_;
};

}  // namespace

Offer tiled_matmul(const MatmulProblem& problem, const Planner& /*planner*/) {
  const GemmShape shape{count_of(batch_of(problem)), problem.out.size(-2), problem.out.size(-1),
                        problem.a.size(-1)};
  const auto tiling = choose_tiling(shape, accumulator_dtype(problem), problem.workspace_limit);
  if (!tiling) return refusal("no tile fits the workspace limit");
  return offer<TiledMatmul>(problem, *tiling);
}

}  // namespace gemmet::detail::cpu
