#include "backends/cpu/candidates.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/tiles.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

bool is_row_major(const Operand& matrix) {
  if (matrix.size(-1) == 1 || matrix.size(-2) == 1) return matrix.size(-2) == 1;
  return std::abs(matrix.stride(-1)) <= std::abs(matrix.stride(-2));
}

Dims batch_of(const Problem& problem) {
  return part_of(problem.out.shape, 0, problem.out.rank() - 2);
}

class TiledMatmul final : public TiledPlan {
 public:
  TiledMatmul(const Problem& problem, const Tiling& tiling)
      : TiledPlan(problem, tiling,
                  {is_row_major(problem.a), is_row_major(problem.b), is_row_major(problem.out)}),
        batch_(batch_of(problem)) {}

 private:
  /// Calls `visit(index, dim, count, values)` for each contiguous line of the block's buffer.
  template <class Visit>
  void for_each_line(const Block& block, bool by_rows, const Visit& visit) const {
    const Dims corner =
        joined(index_at(block.matrix, batch_), {block.rows.begin, block.columns.begin});
    const std::int64_t length = by_rows ? block.columns.count : block.rows.count;
    const std::int64_t lines = by_rows ? block.rows.count : block.columns.count;
    parallel_for(lines, length, [&](std::int64_t begin, std::int64_t end) {
      Dims index = corner;
      const int across = batch_.size() + (by_rows ? 0 : 1);
      for (std::int64_t line = begin; line < end; ++line) {
        index[across] = corner[across] + line;
        visit(index, by_rows ? -1 : -2, length, block.values + (line * length * wide_bytes()));
      }
    });
  }

  void pack(const Arguments& arguments, Slot slot, bool by_rows, const Block& block) const {
    const Operand& input = problem()[slot];
    for_each_line(
        block, by_rows, [&](const Dims& index, int dim, std::int64_t count, std::byte* values) {
          widen(arguments, slot, offset_of(index, input.strides), input.stride(dim), count, values);
        });
  }

  void pack_a(const Arguments& arguments, const Block& block) const override {
    pack(arguments, Slot::a, row_major().a, block);
  }

  void pack_b(const Arguments& arguments, const Block& block) const override {
    pack(arguments, Slot::b, row_major().b, block);
  }

  void store(const Arguments& arguments, const Block& block) const override {
    for_each_line(block, row_major().out,
                  [&](const Dims& index, int dim, std::int64_t count, std::byte* values) {
                    epilogue().finish(arguments, values, output_line(problem(), index, dim, count));
                  });
  }

  Dims batch_;
};

}  // namespace

Offer tiled_matmul(const Problem& problem, const Planner& /*planner*/) {
  const auto tiling = choose_tiling(problem, {count_of(batch_of(problem)), problem.out.size(-2),
                                              problem.out.size(-1), problem.a.size(-1)});
  if (!tiling) return refusal("no tile fits the workspace limit");
  return offer<TiledMatmul>(problem, *tiling);
}

}  // namespace gemmet::detail::cpu
