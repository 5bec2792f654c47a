#include "rewrites/stage_vectors.hpp"

#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail {
namespace {

/// A level-1 operand as a vector, in the row-major order of its merged dimensions.
class Flattened {
 public:
  Flattened(RecipeBase& recipe, const Ref& given, bool is_read = true)
      : recipe_(recipe), given_(given), dense_(given) {
    if (!given) return;
    const Dims length{count_of(given.shape)};
    if (const auto strides = reshaped_strides(given.shape, given.strides, length)) {
      vector_ = given.with(length, *strides);
      return;
    }
    dense_ = recipe.scratch(given.dtype, given.shape, row_major_order(given.rank()));
    if (is_read) recipe.copy(given, dense_);
    vector_ = dense_.with(length, {1});
  }

  const Ref& vector() const { return vector_; }
  void write_back() const {
    if (dense_.place.buffer) recipe_.copy(dense_, given_);
  }

 private:
  RecipeBase& recipe_;
  Ref given_;
  Ref dense_;
  Ref vector_;
};

Offer stage(const VectorReductionProblem& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  const Refs<VectorReductionProblem> given = recipe.operands();
  const Flattened x{recipe, given.x};
  const Flattened y{recipe, given.y};
  recipe.part(problem, {x.vector(), y.vector(), given.result});
  return recipe.finish("stage");
}

template <class P>
Offer stage_update(const P& problem, const Planner& planner) {
  constexpr bool is_swap = std::is_same_v<P, SwapProblem>;
  bool reads_y = true;
  if constexpr (!is_swap) reads_y = problem.routine != Routine::copy;
  Recipe recipe{problem, planner};
  const Flattened x{recipe, recipe.operands().x};
  const Flattened y{recipe, recipe.operands().y, reads_y};
  recipe.part(problem, {x.vector(), y.vector()});
  if (is_swap) x.write_back();
  y.write_back();
  return recipe.finish("stage");
}

template <class P>
bool is_no_vector(const P& problem) {
  return std::max(problem.x.rank(), problem.y.rank()) > 1;
}

}  // namespace

void add_vector_staging(CandidateTable& table,
                        decltype(CandidateFor<VectorReductionProblem>::make) gather) {
  if (gather != nullptr) {
    table.add<VectorReductionProblem>(is_no_vector,
                                      {{"stage", always, stage}, {"gather", fallback, gather}});
  } else {
    table.add<VectorReductionProblem>(is_no_vector, {{"stage", always, stage}});
  }
  table.add<VectorUpdateProblem>(
      is_no_vector, {{"stage", always, stage_update}, {"split", fallback, split_rows}});
  table.add<SwapProblem>(is_no_vector,
                         {{"stage", always, stage_update}, {"split", fallback, split_rows}});
}

}  // namespace gemmet::detail
