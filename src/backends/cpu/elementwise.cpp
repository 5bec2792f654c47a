#include <cstring>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/convert.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

class Elementwise final : public Plan {
 public:
  /// `is_turned` says that the last two dimensions were swapped, to have longer lines.
  Elementwise(const Problem& problem, bool is_turned)
      : Plan("elementwise"), problem_(problem), inner_(problem.out.rank() - 1) {
    if (problem.kind == Kind::fill ||
        (problem.kind == Kind::copy && problem.a.dtype == problem.out.dtype &&
         problem.a.conjugate == problem.out.conjugate)) {
      move_ = mover(problem.out.dtype);
    } else if (problem.kind == Kind::copy) {
      move_ = mover(problem.out.dtype);
      widen_ = carrier_reader(problem.a);
      narrow_ = carrier_writer(carrier_of(problem.a.dtype), problem.out);
    } else {
      epilogue_.emplace(problem);
      if (problem.a) widen_ = widener(problem.a);
      may_work_in_place_ = problem.a == problem.out && problem.out.stride(inner_) == 1 &&
                           !is_16_bit_float(problem.out.dtype) && !problem.out.conjugate &&
                           !problem.residual && problem.formula.beta == ScalarUse::none;
    }
    if (is_turned) {
      std::swap(loop_dims_[inner_ - 1], loop_dims_[inner_]);
    } else if (problem.a && problem.a.stride(inner_) != 0) {
      // To transpose, short pieces of a line are taken from one row after another, so that each
      // cache line of the source is used whole.
      const Dims order = order_of(problem.a.shape, problem.a.strides);
      const int contiguous = static_cast<int>(order[inner_]);
      if (contiguous != inner_) {
        piece_ = 32;
        std::rotate(loop_dims_.begin() + contiguous, loop_dims_.begin() + contiguous + 1,
                    loop_dims_.end());
      }
    }
    Dims pieces = problem.out.shape;
    pieces[inner_] = divide_up(pieces[inner_], piece_);
    loops_ = permuted(pieces, loop_dims_);
  }

  void run(Queue& /*queue*/, const Arguments& given) const override {
    const Arguments arguments = Epilogue::resolve(given);
    const std::int64_t cost = std::min(piece_, problem_.out.size(inner_));
    parallel_for(count_of(loops_), cost, [&](std::int64_t begin, std::int64_t end) {
      Dims counters = index_at(begin, loops_);
      Dims index = counters;
      for (std::int64_t position = begin; position < end; ++position, advance(counters, loops_)) {
        for (int loop = 0; loop <= inner_; ++loop) {
          index[static_cast<int>(loop_dims_[loop])] = counters[loop];
        }
        index[inner_] *= piece_;
        run_piece(arguments, index);
      }
    });
  }

 private:
  /// How many elements of the piece the source has. The rest are zeros.
  std::int64_t source_count(const Dims& index, std::int64_t count) const {
    if (!problem_.a) return 0;
    for (int dim = 0; dim < inner_; ++dim) {
      if (index[dim] >= problem_.a.shape[dim]) return 0;
    }
    return std::clamp<std::int64_t>(problem_.a.shape[inner_] - index[inner_], 0, count);
  }

  void run_piece(const Arguments& arguments, const Dims& index) const {
    const OutputLine line = output_line(
        problem_, index, inner_, std::min(piece_, problem_.out.size(inner_) - index[inner_]));
    const std::int64_t present = source_count(index, line.count);
    const std::byte* const source =
        present > 0 ? arguments.data.a + (line.offsets.a * bytes_of(problem_.a.dtype)) : nullptr;

    if (epilogue_) {
      std::byte* const out = arguments.data.out + (line.offsets.out * bytes_of(problem_.out.dtype));
      if (may_work_in_place_ && source == out) return epilogue_->finish(arguments, out, line);
      LineBuffer values;
      const std::int64_t size = bytes_of(accumulator_of(problem_.out.dtype));
      if (present > 0) widen_(source, line.strides.a, present, values.data());
      std::memset(values.data() + (present * size), 0,
                  static_cast<std::size_t>((line.count - present) * size));
      epilogue_->finish(arguments, values.data(), line);
      return;
    }
    const auto out_at = [&](std::int64_t i) {
      return arguments.data.out +
             ((line.offsets.out + (i * line.strides.out)) * bytes_of(problem_.out.dtype));
    };
    if (present > 0 && narrow_ != nullptr) {
      LineBuffer values;
      widen_(source, line.strides.a, present, values.data());
      narrow_(values.data(), present, out_at(0), line.strides.out);
    } else if (present > 0) {
      move_(source, line.strides.a, present, out_at(0), line.strides.out);
    }
    if (present < line.count) {
      move_(arguments.pattern.data(), 0, line.count - present, out_at(present), line.strides.out);
    }
  }

  Problem problem_;
  int inner_;
  std::int64_t piece_ = line_capacity;
  /// The dimension that each loop runs through, outermost first, and the loops' sizes.
  Dims loop_dims_ = row_major_order(inner_ + 1);
  Dims loops_;
  /// Whether out, when it is the source too, can hold the values as they are worked on.
  bool may_work_in_place_ = false;
  Move move_ = nullptr;
  Widen widen_ = nullptr;
  /// For a copy that converts.
  Narrow narrow_ = nullptr;
  std::optional<Epilogue> epilogue_;
};

class ContiguousActivation final : public Plan {
 public:
  explicit ContiguousActivation(const Problem& problem)
      : Plan("contiguous"),
        activate_(activator(problem.out.dtype)),
        activation_(problem.formula.activation),
        size_(problem.out.size(0)),
        bytes_(bytes_of(problem.out.dtype)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    constexpr std::int64_t piece = 1 << 13;
    const bool is_ramp = activation_.kind() == ActivationKind::relu ||
                         activation_.kind() == ActivationKind::clipped_relu;
    const std::int64_t cost = is_ramp ? piece : 4 * piece;
    parallel_for(divide_up(size_, piece), cost, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t at = begin * piece; at < end * piece; at += piece) {
        activate_(activation_, arguments.data.a + (at * bytes_), std::min(piece, size_ - at),
                  arguments.data.out + (at * bytes_));
      }
    });
  }

 private:
  Activate activate_;
  Activation activation_;
  std::int64_t size_;
  std::int64_t bytes_;
};

}  // namespace

Offer contiguous_activation(const Problem& problem, const Planner& /*planner*/) {
  if (problem.out.rank() != 1 || problem.a.stride(0) != 1 || problem.out.stride(0) != 1 ||
      is_16_bit_float(problem.out.dtype) || problem.formula.has_scalars() ||
      !problem.formula.has_activation()) {
    return refusal("it is more than an activation of contiguous f32 or f64");
  }
  return offer<ContiguousActivation>(problem);
}

Offer elementwise(const Problem& problem, const Planner& /*planner*/) {
  const int last = problem.out.rank() - 1;
  // Setting out along a line costs as much as dozens of elements.
  const bool turns = last > 0 && problem.out.size(last) <= 16 &&
                     problem.out.size(last - 1) >= 4 * problem.out.size(last);
  Problem turned = problem;
  if (turns) permute(turned, joined(row_major_order(last - 1), {last, last - 1}));
  return offer<Elementwise>(turned, turns);
}

}  // namespace gemmet::detail::cpu
