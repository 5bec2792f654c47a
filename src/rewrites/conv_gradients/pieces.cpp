#include "rewrites/conv_gradients/pieces.hpp"

#include <gemmet/allocator.hpp>

#include "rewrites/conv_gradients/steps.hpp"
#include "rewrites/repeat.hpp"

namespace gemmet::detail {
namespace {

/// Adds `size` indices in pieces of `length`, whose operands are `piece(begin, length)`. `pattern`
/// has the workspace limit that is left to them. Returns the refusal, if they have no plan.
template <class P, class Piece>
Offer add_pieces(Recipe<P>& recipe, const P& pattern, const Planner& planner, std::int64_t size,
                 std::int64_t length, const Piece& piece, const StepValues& values) {
  if (length >= size) return refusal("there is nothing to cut");
  if (!planner.can_plan_parts()) return refusal("too many rewrites deep");
  // The second piece is the least aligned of all, so its plan serves the others.
  const Refs<P> second = piece(length, length);
  Offer planned = planner.plan(with_operands(pattern, second));
  if (!planned) return refusal("a piece has no plan (" + planned.refusal + ")");
  const std::int64_t count = size / length;
  recipe.template step<P>(std::make_shared<Repeat>(planned.plan, count, offsets_of(second)),
                          piece(0, length), values);
  if (size % length != 0) recipe.part(pattern, piece(count * length, size % length), values);
  return planned;
}

Offer finish_split(const RecipeBase& recipe, const Offer& piece) {
  return piece ? recipe.finish("split[" + piece.plan->name() + "]") : piece;
}

/// A gradient to which every piece adds. One in 16 bits is summed in scratch, and rounded once.
class RunningSum {
 public:
  RunningSum(RecipeBase& recipe, const Ref& gradient, bool accumulate, std::size_t& limit)
      : gradient_(gradient), sum_(gradient) {
    if (!gradient) return;
    if (is_16_bit_float(gradient.dtype)) {
      sum_ = scratch_like(recipe, gradient, DType::f32);
      limit -= std::min(
          limit, round_up(static_cast<std::size_t>(distinct_bytes(sum_)), Allocator::alignment));
      if (accumulate) recipe.copy(gradient, sum_);
    }
    if (!accumulate) recipe.zero(sum_);
  }

  const Ref& sum() const { return sum_; }
  void round(RecipeBase& recipe) const {
    if (sum_.dtype != gradient_.dtype) recipe.copy(sum_, gradient_);
  }

 private:
  Ref gradient_;
  Ref sum_;
};

Offer split_images(const ConvTransposeProblem& problem, const Planner& planner,
                   std::int64_t length) {
  Recipe recipe{problem, planner};
  const Refs<ConvTransposeProblem> whole = recipe.operands();
  const auto piece = [&](std::int64_t begin, std::int64_t count) {
    return map_operands(
        whole, [&](const Ref& ref) { return &ref == &whole.w ? ref : ref.slice(0, begin, count); });
  };
  return finish_split(
      recipe, add_pieces(recipe, problem, planner, problem.x.size(0), length, piece, same_values));
}

Offer split_images(const FilterGradientProblem& problem, const Planner& planner,
                   std::int64_t length) {
  Recipe recipe{problem, planner};
  const Refs<FilterGradientProblem> whole = recipe.operands();
  FilterGradientProblem pattern = problem;
  pattern.accumulate = true;
  const RunningSum dw{recipe, whole.dw, problem.accumulate, pattern.workspace_limit};
  const auto piece = [&](std::int64_t begin, std::int64_t count) -> Refs<FilterGradientProblem> {
    return {whole.x.slice(0, begin, count), whole.dout.slice(0, begin, count), dw.sum()};
  };
  const Offer planned =
      add_pieces(recipe, pattern, planner, problem.x.size(0), length, piece, same_values);
  dw.round(recipe);
  return finish_split(recipe, planned);
}

/// An empty operand has no address to move.
Ref slice_if_any(const Ref& ref, int dim, std::int64_t begin, std::int64_t count) {
  return ref.slice(dim, count > 0 && count_of(ref.shape) > 0 ? begin : 0, count);
}

/// The pieces of a backward pass whose dout is cut along one dimension.
class BackwardPieces {
 public:
  BackwardPieces(Recipe<ConvBackwardProblem>& recipe, const ConvBackwardProblem& problem, int dim)
      : pattern(problem),
        whole_(recipe.operands()),
        dim_(dim),
        shares_residual_(problem.dresidual.size(dim) == 1),
        dw_(recipe, count_of(problem.w.shape) > 0 ? whole_.dw : Ref{}, problem.accumulate,
            pattern.workspace_limit),
        dbias_(recipe, whole_.dbias, problem.accumulate, pattern.workspace_limit),
        dresidual_(recipe, shares_residual_ ? whole_.dresidual : Ref{},
                   problem.accumulates_dresidual, pattern.workspace_limit) {
    pattern.accumulate = true;
    pattern.accumulates_dresidual |= shares_residual_;
  }

  /// x and dx are cut as dout is.
  Refs<ConvBackwardProblem> operands(std::int64_t begin, std::int64_t count) const {
    auto own =
        map_operands(whole_, [&](const Ref& ref) { return slice_if_any(ref, dim_, begin, count); });
    own.w = whole_.w;
    own.dw = dw_.sum();
    own.dbias = dbias_.sum();
    if (shares_residual_) own.dresidual = dresidual_.sum();
    return own;
  }

  void round(RecipeBase& recipe) const {
    for (const RunningSum* sum : {&dw_, &dbias_, &dresidual_}) sum->round(recipe);
  }

  ConvBackwardProblem pattern;

 private:
  Refs<ConvBackwardProblem> whole_;
  int dim_;
  bool shares_residual_;
  RunningSum dw_;
  RunningSum dbias_;
  RunningSum dresidual_;
};

Offer split_images(const ConvBackwardProblem& problem, const Planner& planner,
                   std::int64_t length) {
  Recipe recipe{problem, planner};
  const BackwardPieces pieces{recipe, problem, 0};
  const Offer planned =
      add_pieces(recipe, pieces.pattern, planner, problem.dout.size(0), length,
                 std::bind_front(&BackwardPieces::operands, &pieces), same_values);
  pieces.round(recipe);
  return finish_split(recipe, planned);
}

struct Rows {
  std::int64_t begin;
  std::int64_t end;
  std::int64_t count() const { return end - begin; }
};

/// The rows of the image across a convolution, of `size`, that some rows are joined to. Those are
/// `windows`, or else the pixels that windows hold.
Rows joined_rows(const WindowAxis& axis, Rows rows, bool windows, std::int64_t size) {
  if (windows) {
    const std::int64_t first = (rows.begin * axis.stride) - axis.before;
    return {std::clamp<std::int64_t>(first, 0, size),
            std::clamp<std::int64_t>(first + axis.span(rows.count()), 0, size)};
  }
  // The first window starts at the first pixel or before it, so that no padding is negative.
  const std::int64_t first = (rows.begin + axis.before + 1 - axis.span()) / axis.stride;
  return {std::clamp<std::int64_t>(first, 0, size - 1),
          std::min(((rows.end - 1 + axis.before) / axis.stride) + 1, size)};
}

/// Cuts one image into bands along its longest side. The sums take each row of dout once. A band of
/// dx needs a halo of dout, so it is a piece of its own, whose inner rows are kept.
Offer split_rows(const ConvBackwardProblem& problem, const Planner& planner, std::int64_t pieces) {
  constexpr std::int64_t most_pieces = 4096;
  const Dims& shape = problem.dout.shape;
  const auto dim =
      static_cast<int>(std::max_element(shape.begin() + 2, shape.end()) - shape.begin());
  if (shape[dim] == 1 || count_of(problem.x.shape) == 0 || pieces > most_pieces) {
    return refusal("there is nothing to cut");
  }
  WindowAxis axis = problem.window.at(dim);
  axis.taps = problem.w.size(dim);
  const std::int64_t size = problem.x.size(dim);
  const auto x_rows_of = [&](Rows rows) {
    return joined_rows(axis, rows, !problem.transposed, size);
  };

  Recipe recipe{problem, planner};
  const Refs<ConvBackwardProblem> whole = recipe.operands();
  const BackwardPieces bands{recipe, problem, dim};
  const auto add = [&](Refs<ConvBackwardProblem> operands, Rows of_x, Rows of_dout) {
    const auto [pixels, windows] =
        problem.transposed ? std::pair{of_dout, of_x} : std::pair{of_x, of_dout};
    ConvBackwardProblem part = bands.pattern;
    WindowAxis& own = part.window.at(dim);
    own.before = axis.before + pixels.begin - (windows.begin * axis.stride);
    own.after = axis.span(windows.count()) - own.before - pixels.count();
    if (!problem.transposed) own.after = std::max<std::int64_t>(own.after, 0);
    operands.x = slice_if_any(whole.x, dim, of_x.begin, of_x.count());
    recipe.part(part, operands, same_values);
  };
  const std::int64_t dout_length = std::max<std::int64_t>(shape[dim] / pieces, 1);
  const bool has_sums = whole.dw || whole.dbias || whole.dresidual;
  for (std::int64_t begin = 0; has_sums && begin < shape[dim]; begin += dout_length) {
    const Rows rows{begin, std::min(begin + dout_length, shape[dim])};
    Refs<ConvBackwardProblem> operands = bands.operands(begin, rows.count());
    operands.dx = {};
    add(operands, x_rows_of(rows), rows);
  }
  bands.round(recipe);
  if (!whole.dx) return recipe.finish("split[rows]");

  // A band of dx takes up to a quarter of the limit.
  const double quarters =
      4 * distinct_bytes(problem.dx) / static_cast<double>(problem.workspace_limit);
  const std::int64_t dx_pieces = std::max(pieces, static_cast<std::int64_t>(quarters) + 1);
  if (dx_pieces > most_pieces) return refusal("the bands would be too many");
  const std::int64_t length = std::max<std::int64_t>(size / dx_pieces, 1);
  const std::int64_t halo =
      problem.transposed ? divide_up(axis.span(), axis.stride) + 1 : axis.span() + axis.stride;
  const Ref dx = scratch_like(recipe, whole.dx.slice(dim, 0, std::min(length + (2 * halo), size)),
                              whole.dx.dtype);
  for (std::int64_t begin = 0; begin < size; begin += length) {
    const Rows kept{begin, std::min(begin + length, size)};
    const Ref target = whole.dx.slice(dim, begin, kept.count());
    const Rows of_dout = joined_rows(axis, kept, problem.transposed, shape[dim]);
    if (of_dout.count() == 0) {
      recipe.zero(target);
      continue;
    }
    const Rows read = x_rows_of(of_dout);
    const Rows of_x{std::min(read.begin, kept.begin), std::max(read.end, kept.end)};
    Refs<ConvBackwardProblem> operands = bands.operands(of_dout.begin, of_dout.count());
    operands.dw = operands.dbias = operands.dresidual = {};
    operands.dx = dx.slice(dim, 0, of_x.count());
    add(operands, of_x, of_dout);
    recipe.copy(dx.slice(dim, begin - of_x.begin, kept.count()), target);
  }
  return recipe.finish("split[rows]");
}

template <class P>
Offer split_into(const P& problem, const Planner& planner, std::int64_t pieces) {
  if constexpr (std::is_same_v<P, ConvBackwardProblem>) {
    if (problem.dout.size(0) == 1) return split_rows(problem, planner, pieces);
  }
  return split_images(problem, planner, std::max<std::int64_t>(problem.x.size(0) / pieces, 1));
}

/// Below `least_limit`, pieces spend their time on launches, and another plan does better.
template <class P>
Offer tile_if_over_limit(Offer whole, const P& problem, const Planner& planner,
                         std::size_t least_limit = std::size_t{1} << 20U) {
  if (whole.wanted_bytes == 0 || problem.workspace_limit < least_limit) return whole;
  // Half is left for the filters, and for the vendor.
  const std::size_t pieces = divide_up(whole.wanted_bytes, problem.workspace_limit / 2);
  Offer tiled = split_into(problem, planner, static_cast<std::int64_t>(pieces));
  return tiled ? std::move(tiled) : std::move(whole);
}

template <class P>
Offer split_to_int32(const P& problem, const Planner& planner) {
  if (!exceeds_int32(problem)) return refusal("all offsets fit 32 bits");
  return split_into(problem, planner, pieces_for_int32(problem));
}

/// `filters` is the position of the operand whose first dimension holds the groups.
template <class P>
Offer split_to_groups(const P& problem, const Planner& planner, std::size_t filters) {
  Recipe recipe{problem, planner};
  const Refs<P> whole = recipe.operands();
  P pattern = problem;
  pattern.groups = 1;
  const auto piece = [&](std::int64_t group, std::int64_t /*count*/) {
    return map_operands(whole, [&](const Ref& ref) {
      const int dim = &ref == &operand_at(whole, filters) ? 0 : 1;
      const std::int64_t channels = ref.size(dim) / problem.groups;
      return ref.slice(dim, group * channels, channels);
    });
  };
  return finish_split(recipe,
                      add_pieces(recipe, pattern, planner, problem.groups, 1, piece, same_values));
}

}  // namespace

Offer or_tiled(Offer whole, const ConvTransposeProblem& problem, const Planner& planner) {
  return tile_if_over_limit(std::move(whole), problem, planner);
}

Offer or_tiled(Offer whole, const FilterGradientProblem& problem, const Planner& planner) {
  return tile_if_over_limit(std::move(whole), problem, planner);
}

Offer or_tiled(Offer whole, const ConvBackwardProblem& problem, const Planner& planner) {
  // It has no other plan.
  return tile_if_over_limit(std::move(whole), problem, planner, Allocator::alignment);
}

Offer split_huge(const ConvTransposeProblem& problem, const Planner& planner) {
  return split_to_int32(problem, planner);
}

Offer split_huge(const FilterGradientProblem& problem, const Planner& planner) {
  return split_to_int32(problem, planner);
}

Offer split_groups(const ConvTransposeProblem& problem, const Planner& planner) {
  return split_to_groups(problem, planner, ConvTransposeProblem::position_of("w"));
}

Offer split_groups(const FilterGradientProblem& problem, const Planner& planner) {
  return split_to_groups(problem, planner, FilterGradientProblem::position_of("dw"));
}

}  // namespace gemmet::detail
