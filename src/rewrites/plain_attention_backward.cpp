#include "rewrites/plain_attention_backward.hpp"

#include <cstring>

#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/arithmetic.hpp"
#include "families/indexing.hpp"
#include "rewrites/gradient_steps.hpp"

namespace gemmet::detail {
namespace {

using Backward = AttentionBackwardProblem;

/// The sequences and key heads whose ds is stored at once.
struct Slab {
  std::int64_t sequences;
  std::int64_t key_heads;
};

class PlainRecipe {
 public:
  PlainRecipe(const Backward& problem, const Planner& planner)
      : problem_(problem),
        recipe_(problem, planner),
        given_(recipe_.operands()),
        plain_(given_),
        wide_(problem.logsumexp.dtype) {}

  Offer finish(const Planner& planner, LoopsStep survey, LoopsStep redo, const Slab& slab) {
    if (problem_.adds_mask()) plain_.row_scale = scratch(wide_, given_.logsumexp.shape);
    Offer surveyed = survey(with_operands(problem_, plain_), planner);
    if (!surveyed) return surveyed;
    recipe_.step<Backward>(std::move(surveyed.plan), plain_, same_values);
    if (given_.dsinks) add_dsinks();
    plain_.dsinks = {};
    if (!given_.dq && !given_.dk && !given_.dv && !given_.dmask) return recipe_.finish("plain");

    if (given_.page_table) gather_pages();
    plain_.dq = whole(given_.dq, plain_.q, false);
    plain_.dk = whole(given_.dk, plain_.k, given_.page_table.present);
    plain_.dv = whole(given_.dv, plain_.v, given_.page_table.present);
    given_.dmask ? add_slabs(slab) : add_plain(plain_);
    add_sum(plain_.dq, given_.dq);
    for (const auto& [dense, gradient] :
         {std::pair{plain_.dk, given_.dk}, {plain_.dv, given_.dv}}) {
      given_.page_table ? scatter_pages(dense, gradient) : add_sum(dense, gradient);
    }
    if (const Refs<Backward> sums = summed_gradients(); sums.dq || sums.dk || sums.dv) {
      Offer redone = redo(with_operands(problem_, sums), planner);
      if (!redone) return redone;
      recipe_.step<Backward>(std::move(redone.plan), sums, same_values);
    }
    return recipe_.finish("plain");
  }

 private:
  Ref scratch(DType dtype, const Dims& shape) {
    return recipe_.scratch(dtype, shape, row_major_order(shape.size()));
  }

  Ref whole(const Ref& gradient, const Ref& operand, bool is_paged) {
    if (!gradient || (gradient.shape == operand.shape && !is_paged)) return gradient;
    return scratch(wide_, operand.shape);
  }

  void add_sum(const Ref& addends, const Ref& gradient) {
    if (addends.place.buffer) add_addend_gradient(recipe_, addends, gradient, false);
  }

  /// The given operands, with only the gradients whose addends were stored. One of those may have
  /// overflowed though the sum does not.
  Refs<Backward> summed_gradients() const {
    Refs<Backward> sums = given_;
    sums.row_scale = plain_.row_scale;
    sums.dmask = sums.dsinks = {};
    if (!plain_.dq.place.buffer) sums.dq = {};
    if (!plain_.dk.place.buffer) sums.dk = {};
    if (!plain_.dv.place.buffer) sums.dv = {};
    return sums;
  }

  void add_plain(const Refs<Backward>& operands) {
    Backward part = problem_;
    part.accumulate = false;
    const bool visits_all = problem_.before == AttentionProblem::unbounded &&
                            problem_.after == AttentionProblem::unbounded && !problem_.lengths &&
                            !problem_.query_starts && !problem_.key_starts;
    if (operands.dmask && !visits_all) recipe_.zero(operands.dmask);
    recipe_.part(part, operands);
  }

  /// Each query's addend, and then their sum.
  void add_dsinks() {
    Refs<Backward> rows = plain_;
    rows.dq = rows.dk = rows.dv = rows.dmask = {};
    rows.dsinks = scratch(wide_, given_.logsumexp.shape);
    add_plain(rows);
    add_addend_gradient(recipe_, rows.dsinks, given_.dsinks, problem_.accumulate);
  }

  void clamp_pages(Arithmetic operation, const Ref& from, std::int64_t bound) {
    ArithmeticProblem step;
    step.operation = operation;
    ArithmeticValues values;
    const auto narrow = static_cast<std::int32_t>(std::min(bound, int32_limit));
    from.dtype == DType::i32 ? std::memcpy(values.number.data(), &narrow, sizeof narrow)
                             : std::memcpy(values.number.data(), &bound, sizeof bound);
    recipe_.part(step, {.a = from, .out = pages_}, constant(values));
  }

  /// `[B, Hkv, Lk, D]` as `[B, pages, Hkv, page size, D]`.
  Ref by_page(const Ref& dense) const {
    const std::int64_t page_size = given_.k.size(2);
    return dense.with({dense.size(0), pages_.size(1), dense.size(1), page_size, dense.size(3)},
                      {dense.stride(0), page_size * dense.stride(2), dense.stride(1),
                       dense.stride(2), dense.stride(3)});
  }

  /// An entry that no query needs may hold anything. Any page will do in its place, as its keys are
  /// left out and their gradients are 0.
  void gather_pages() {
    pages_ = scratch(given_.page_table.dtype, given_.page_table.shape);
    clamp_pages(Arithmetic::maximum, given_.page_table, 0);
    clamp_pages(Arithmetic::minimum, pages_, given_.k.size(0) - 1);
    for (Ref* const cache : {&plain_.k, &plain_.v}) {
      const Ref dense = scratch(cache->dtype, {pages_.size(0), cache->size(1),
                                               problem_.forward().keys(), cache->size(3)});
      recipe_.part(IndexingProblem{}, {*cache, pages_, by_page(dense)});
      *cache = dense;
    }
    plain_.page_table = {};
  }

  void scatter_pages(const Ref& dense, const Ref& gradient) {
    if (!gradient) return;
    const Ref sums = gradient.dtype == wide_ ? gradient : scratch(wide_, gradient.shape);
    recipe_.zero(sums);
    IndexingProblem step;
    step.operation = Indexing::scatter_add;
    recipe_.part(step, {by_page(dense), pages_, sums});
    if (gradient.dtype != wide_) recipe_.copy(sums, gradient);
  }

  /// The plain problem's operands for one slab, with `dmask` cut likewise where it is not summed.
  Refs<Backward> slab_at(const Slab& first, const Slab& slab, const Ref& dmask) const {
    Refs<Backward> part = plain_;
    part.dmask = dmask;
    const std::int64_t key_heads = given_.k.size(1);
    const std::int64_t heads = std::min(slab.key_heads, key_heads - first.key_heads);
    for (Ref* const ref : {&part.q, &part.k, &part.v, &part.mask, &part.lengths, &part.out,
                           &part.logsumexp, &part.dout, &part.dlogsumexp, &part.row_scale, &part.dq,
                           &part.dk, &part.dv, &part.dmask}) {
      if (!*ref) continue;
      if (slab.sequences < given_.out.size(0) && ref->size(0) > 1) {
        *ref = ref->slice(0, first.sequences,
                          std::min(slab.sequences, ref->size(0) - first.sequences));
      }
      if (ref->rank() == 1 || ref->size(1) == 1) continue;
      const std::int64_t group = ref->size(1) / key_heads;
      *ref = ref->slice(1, first.key_heads * group, heads * group);
    }
    if (part.sinks) {
      const std::int64_t group = part.sinks.size(0) / key_heads;
      part.sinks = part.sinks.slice(0, first.key_heads * group, heads * group);
    }
    return part;
  }

  void add_slabs(const Slab& slab) {
    const Ref& dmask = given_.dmask;
    if (dmask.shape == given_.mask.shape && !problem_.accumulate) return add_plain(plain_);
    // Slabs that meet in an element are summed before it is rounded.
    const bool meet = (dmask.size(0) == 1 && slab.sequences < given_.out.size(0)) ||
                      (dmask.size(1) == 1 && slab.key_heads < given_.k.size(1));
    const Ref sums = meet ? scratch(wide_, dmask.shape) : dmask;
    if (meet) recipe_.zero(sums);
    const Ref buffer = scratch(wide_, slab_at({0, 0}, slab, sums).mask.shape);
    for (Slab at{0, 0}; at.sequences < given_.out.size(0); at.sequences += slab.sequences) {
      for (at.key_heads = 0; at.key_heads < given_.k.size(1); at.key_heads += slab.key_heads) {
        Refs<Backward> part = slab_at(at, slab, sums);
        const Ref own_sums =
            std::exchange(part.dmask, buffer.with(part.mask.shape, buffer.strides));
        add_plain(part);
        add_addend_gradient(recipe_, part.dmask, own_sums, meet || problem_.accumulate);
      }
    }
    if (meet) add_addend_gradient(recipe_, sums, dmask, problem_.accumulate);
  }

  const Backward& problem_;
  Recipe<Backward> recipe_;
  Refs<Backward> given_;
  Refs<Backward> plain_;
  DType wide_;
  /// The page table, with every entry in range.
  Ref pages_;
};

}  // namespace

Offer make_plain(const AttentionBackwardProblem& problem, const Planner& planner, LoopsStep survey,
                 LoopsStep redo) {
  const bool is_sinks_addends = !problem.dq && !problem.dk && !problem.dv && !problem.dmask &&
                                problem.dsinks.shape == problem.logsumexp.shape;
  if (!problem.has_pairs() || is_sinks_addends) return refusal("no plain problem is part of it");
  // Packed sequences share their rows, so they stay together.
  const bool is_packed = problem.query_starts || problem.key_starts;
  for (Slab slab{problem.out.size(0), problem.k.size(1)};;) {
    Offer offer = PlainRecipe{problem, planner}.finish(planner, survey, redo, slab);
    std::int64_t& halved = slab.sequences > 1 && !is_packed ? slab.sequences : slab.key_heads;
    if (offer || !problem.dmask || halved == 1) return offer;
    halved = divide_up<std::int64_t>(halved, 2);
  }
}

}  // namespace gemmet::detail
