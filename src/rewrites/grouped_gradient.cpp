#include "rewrites/grouped_gradient.hpp"

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "rewrites/gradient_steps.hpp"

namespace gemmet::detail {
namespace {

using Backward = GroupedBackwardProblem;

struct Piece {
  std::int64_t first;
  std::int64_t count;

  Ref of(const Ref& whole, int dim) const { return whole.slice(dim, first, count); }
};

struct Cuts {
  std::int64_t k;
  std::int64_t n;
  /// Of the forward products, which are wide, within a piece of n.
  std::int64_t forward_n;
  /// Whether rows that tensor cores cannot load are copied.
  bool aligns;
};

bool has_aligned_rows(const Operand& matrix) {
  return matrix.stride(1) == 1 && matrix.alignment >= vector_bytes &&
         matrix.stride(0) * bytes_of(matrix.dtype) % vector_bytes == 0;
}

/// The product by w, or by the gate.
struct Side {
  Ref weights;
  Ref bias;
  Ref dweights;
  Ref dbias;
  /// For one piece of n.
  Ref gradient{};
  /// For one piece of the forward products.
  Ref product{};
  Ref wide_gradient{};
  /// `[groups, n]`, which is dbias unless that was broadcast.
  Ref bias_sums{};
};

class GradientRecipe {
 public:
  GradientRecipe(const Backward& problem, const Planner& planner, const Cuts& cuts)
      : problem_(problem),
        recipe_(problem, planner),
        given_(recipe_.operands()),
        cuts_(cuts),
        wide_(accumulator_of(problem.x.dtype)),
        cuts_n_(cuts.n < problem.w.size(2)),
        sides_{{given_.w, given_.bias, given_.dw, given_.dbias}} {
    if (given_.gate) {
      sides_.push_back({given_.gate, given_.gate_bias, given_.dgate, given_.dgate_bias});
    }
  }

  Offer finish() {
    const bool has_gradients = given_.dx || given_.dw || given_.dgate || given_.dbias ||
                               given_.dgate_bias || given_.drow_weights;
    if (problem_.rows() == 0 || given_.ends.size(0) == 0) {
      add_zeros();
    } else if (has_gradients) {
      add_products();
    }
    add_addend_gradient(recipe_, given_.dout, given_.dresidual, false);
    return recipe_.finish("compose");
  }

  /// The bytes of the buffers whose size follows each cut.
  std::array<double, 3> bytes_by_cut() const {
    std::array<double, 3> bytes{distinct_bytes(taken_) + distinct_bytes(dx_sums_)};
    for (const Side& side : sides_) {
      bytes[1] += distinct_bytes(side.gradient);
      bytes[2] += distinct_bytes(side.product ? side.product : side.wide_gradient);
    }
    return bytes;
  }

 private:
  /// Its rows start on vectors.
  Ref matrix(DType dtype, std::int64_t rows, std::int64_t columns) {
    const Dims padded{rows, round_up(columns, vector_bytes / bytes_of(dtype))};
    return recipe_.scratch(dtype, padded, row_major_order(2)).slice(1, 0, columns);
  }

  void add_zeros() {
    for (const Ref& gradient : {given_.dx, given_.drow_weights}) {
      if (gradient) recipe_.zero(gradient);
    }
    for (const Ref& gradient : {given_.dw, given_.dbias, given_.dgate, given_.dgate_bias}) {
      if (gradient && !problem_.accumulate) recipe_.zero(gradient);
    }
  }

  void make_buffers() {
    const DType dtype = given_.x.dtype;
    const std::int64_t rows = problem_.rows();
    const auto must_copy = [&](const Ref& ref) { return cuts_.aligns && !has_aligned_rows(ref); };
    // A row that `put` skips may hold NaN, which a gradient of 0 would not cancel.
    if ((given_.dw || given_.dgate) && (given_.take || given_.put || must_copy(given_.x))) {
      taken_ = matrix(dtype, rows, cuts_.k);
    }
    if (given_.dx && (given_.gate || cuts_n_)) dx_sums_ = matrix(wide_, given_.dx.size(0), cuts_.k);
    drow_sums_ = given_.drow_weights;
    if (drow_sums_ && cuts_.forward_n < given_.w.size(2)) {
      drow_sums_ = recipe_.scratch(wide_, {rows}, {0});
    }

    const bool repeats = given_.gate || given_.drow_weights ||
                         problem_.activation.kind() != ActivationKind::identity;
    const bool changes = repeats || given_.put || given_.row_weights;
    for (Side& side : sides_) {
      if (repeats) side.product = matrix(wide_, rows, cuts_.forward_n);
      if ((given_.dx || side.dweights) &&
          (changes || given_.dout.dtype != dtype || must_copy(given_.dout))) {
        side.gradient = matrix(dtype, rows, cuts_.n);
      }
      if (!side.dbias) continue;
      if (changes && !(side.gradient && dtype == wide_)) {
        side.wide_gradient = repeats ? side.product : matrix(wide_, rows, cuts_.forward_n);
      }
      const bool is_whole = side.dbias.shape == side.bias.shape;
      side.bias_sums = is_whole ? side.dbias : matrix(wide_, side.bias.size(0), side.bias.size(1));
    }
  }

  void add_products() {
    make_buffers();
    const std::int64_t k = given_.w.size(1);
    const std::int64_t n = given_.w.size(2);
    for (Piece of_k{0, 0}; of_k.first == 0 || of_k.first < k; of_k.first += cuts_.k) {
      of_k.count = std::min(cuts_.k, k - of_k.first);
      // This step is also the CPU's check of the indices, before any gradient is written.
      if (taken_ || given_.take) {
        Refs<GroupedRowsProblem> pass = indices();
        pass.x = of_k.of(given_.x, 1);
        pass.taken = taken_.slice(1, 0, of_k.count);
        recipe_.part(GroupedRowsProblem{}, pass);
      }
      for (Piece of_n{0, 0}; of_n.first < n; of_n.first += cuts_.n) {
        of_n.count = std::min(cuts_.n, n - of_n.first);
        for (Piece part{0, 0}; part.first < of_n.count; part.first += cuts_.forward_n) {
          part.count = std::min(cuts_.forward_n, of_n.count - part.first);
          add_row_gradients({of_n.first + part.first, part.count}, part, of_k.first == 0);
        }
        for (const Side& side : sides_) add_side(side, of_k, of_n);
      }
    }
    for (const Side& side : sides_) {
      if (!side.bias_sums.place.buffer) continue;
      add_addend_gradient(recipe_, side.bias_sums, side.dbias, problem_.accumulate);
    }
    if (drow_sums_.place.buffer) recipe_.copy(drow_sums_, given_.drow_weights);
  }

  Refs<GroupedRowsProblem> indices() const {
    return {given_.ends, given_.take, given_.put, given_.row_weights, given_.x, given_.dout};
  }

  /// `part` is where these columns lie in their piece of n.
  void add_row_gradients(const Piece& of_n, const Piece& part, bool is_first_k) {
    const Piece own{0, of_n.count};
    const bool has_taken = taken_ && cuts_.k >= given_.w.size(1);
    for (const Side& side : sides_) {
      if (!side.product) continue;
      recipe_.part(GroupedMatmulProblem{}, {.x = has_taken ? taken_ : given_.x,
                                            .w = of_n.of(side.weights, 2),
                                            .ends = given_.ends,
                                            .out = own.of(side.product, 1),
                                            .bias = of_n.of(side.bias, 1),
                                            .take = has_taken ? Ref{} : given_.take});
    }
    Refs<GroupedRowsProblem> pass = indices();
    pass.dout = of_n.of(given_.dout, 1);
    pass.u = own.of(sides_[0].product, 1);
    pass.du = part.of(sides_[0].gradient, 1);
    pass.wide_du = own.of(sides_[0].wide_gradient, 1);
    if (given_.gate) {
      pass.z = own.of(sides_[1].product, 1);
      pass.dz = part.of(sides_[1].gradient, 1);
      pass.wide_dz = own.of(sides_[1].wide_gradient, 1);
    }
    if (is_first_k) pass.drow_weights = drow_sums_;
    GroupedRowsProblem pattern;
    pattern.activation = problem_.activation;
    pattern.accumulate = of_n.first > 0;
    if (with_operands(pattern, pass).differentiates()) recipe_.part(pattern, pass);
    for (const Side& side : sides_) {
      if (!side.dbias || !is_first_k) continue;
      Ref unrounded = pass.dout;
      if (side.gradient && side.gradient.dtype == wide_) unrounded = part.of(side.gradient, 1);
      if (side.wide_gradient) unrounded = own.of(side.wide_gradient, 1);
      Ref sums = of_n.of(side.bias_sums, 1);
      unsqueeze(sums, 1);
      add_outer({}, unrounded, sums, problem_.accumulate && !sums.place.buffer);
    }
  }

  void add_outer(Ref a, Ref b, Ref out, bool accumulate) {
    // The kernels write along the rows of out.
    if (a && out.size(1) > 1 && std::abs(out.stride(1)) < std::abs(out.stride(2))) {
      std::swap(a, b);
      out = transposed(out);
    }
    GroupedOuterProblem pattern;
    pattern.accumulate = accumulate;
    recipe_.part(pattern, {a, b, given_.ends, out});
  }

  static Ref transposed(const Ref& stack) {
    return stack.with(permuted(stack.shape, {0, 2, 1}), permuted(stack.strides, {0, 2, 1}));
  }

  void add_side(const Side& side, const Piece& of_k, const Piece& of_n) {
    const Ref gradient =
        side.gradient ? side.gradient.slice(1, 0, of_n.count) : of_n.of(given_.dout, 1);
    if (side.dweights) {
      add_outer(taken_ ? taken_.slice(1, 0, of_k.count) : of_k.of(given_.x, 1), gradient,
                of_n.of(of_k.of(side.dweights, 1), 2), problem_.accumulate);
    }
    if (!given_.dx) return;
    // dx is summed over the sides and the pieces of n, and rounded at the last.
    const bool is_first = &side == &sides_.front() && of_n.first == 0;
    const bool is_last = &side == &sides_.back() && of_n.first + of_n.count == given_.w.size(2);
    const Ref sums = dx_sums_.slice(1, 0, of_k.count);
    recipe_.part(GroupedMatmulProblem{}, {.x = gradient,
                                          .w = transposed(of_n.of(of_k.of(side.weights, 1), 2)),
                                          .ends = given_.ends,
                                          .out = is_last ? of_k.of(given_.dx, 1) : sums,
                                          .put = given_.take,
                                          .residual = is_first ? Ref{} : sums});
  }

  const Backward& problem_;
  Recipe<Backward> recipe_;
  Refs<Backward> given_;
  Cuts cuts_;
  DType wide_;
  bool cuts_n_;
  std::vector<Side> sides_;
  /// Each of these buffers is absent where it is not needed.
  Ref taken_;
  Ref dx_sums_;
  Ref drow_sums_;
};

/// Whole tiles, or at least whole vectors, while that is possible.
std::int64_t halved(std::int64_t length) {
  const std::int64_t half = divide_up<std::int64_t>(length, 2);
  return round_up<std::int64_t>(half, half > 256 ? 256 : (half > 8 ? 8 : 1));
}

}  // namespace

Offer compose_grouped_gradients(const GroupedBackwardProblem& problem, const Planner& planner) {
  constexpr double most_pieces = 1024;
  const std::int64_t k = std::max<std::int64_t>(problem.w.size(1), 1);
  const std::int64_t n = problem.w.size(2);
  const bool aligns =
      planner.backend().traits().needs_alignment && is_16_bit_float(problem.x.dtype);
  for (Cuts cuts{k, n, n, aligns};;) {
    GradientRecipe recipe{problem, planner, cuts};
    Offer offer = recipe.finish();
    const auto [of_k, of_n, of_forward] = recipe.bytes_by_cut();
    // The forward products cost least to cut, and dx's product needs room of its own.
    const bool crowds =
        cuts.forward_n > 256 && of_forward > static_cast<double>(problem.workspace_limit) / 4;
    if (offer && !crowds) return offer;
    // A cut of n passes over dx's sums again, and one of k repeats the forward products.
    std::int64_t* length = cuts.n > 1 && (cuts.k == 1 || of_k <= 2 * of_n) ? &cuts.n : &cuts.k;
    if (cuts.forward_n > 1 && (crowds || 4 * of_forward > of_k + of_n)) length = &cuts.forward_n;
    const auto pieces = static_cast<double>(divide_up(k, cuts.k) * divide_up(n, cuts.forward_n));
    if (*length > 1 && pieces < most_pieces) {
      *length = halved(*length);
      cuts.forward_n = std::min(cuts.forward_n, cuts.n);
    } else if (cuts.aligns && !offer) {
      cuts = {k, n, n, false};
    } else {
      return offer;
    }
  }
}

}  // namespace gemmet::detail
