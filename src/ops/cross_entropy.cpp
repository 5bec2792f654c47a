#include "families/cross_entropy.hpp"

#include <cmath>
#include <gemmet/backward/softmax.hpp>
#include <gemmet/elementwise.hpp>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

/// The same operands in the same places, with the roles that they have in the backward pass.
template <class T>
struct LossBackwardOperands : CrossEntropyOperands<T> {
  static constexpr auto declaration() {
    auto all = CrossEntropyOperands<T>::declaration();
    all[CrossEntropyProblem::position_of("dout")].role.use = Use::read | Use::upstream;
    all[CrossEntropyProblem::position_of("logsumexp")].role.use = Use::read | Use::optional;
    return all;
  }
};

/// It is only checked, and then runs as a CrossEntropyProblem.
struct LossBackwardCall final
    : ProblemOf<LossBackwardCall, LossBackwardOperands, CrossEntropyValues> {
  const char* name() const override { return "cross_entropy_backward"; }
  void attributes(AttributeVisitor& /*visit*/) override {}
};

struct LossSettings {
  LossReduction reduction;
  bool smooths;

  auto fields() const {
    const auto& [first, second] = *this;
    return std::tie(first, second);
  }
};

int class_axis(const Dims& logits) {
  if (logits.empty()) refuse("logits", "needs shape (N, classes, ...) or (classes), not ()");
  return logits.size() == 1 ? 0 : 1;
}

Dims loss_shape(const Dims& logits, LossReduction reduction) {
  if (reduction > LossReduction::none) {
    refuse("reduction", "{} is no LossReduction", static_cast<int>(reduction));
  }
  const Dims rows = without(logits, class_axis(logits));
  return reduction == LossReduction::none ? rows : Dims{};
}

void check_shape(const Operand& operand, std::string_view name, const Dims& shape,
                 const Operand& logits) {
  if (!operand || operand.shape == shape) return;
  refuse(name, "has shape {}, but logits {} take {}", to_string(operand.shape),
         to_string(logits.shape), to_string(shape));
}

void check_loss(const CrossEntropyProblem& problem) {
  const Operand& logits = problem.logits;
  check_real(logits, problem.name(), "logits");
  const int axis = class_axis(logits.shape);
  const Dims loss = loss_shape(logits.shape, problem.reduction);
  check_shape(problem.targets, "targets", without(logits.shape, axis), logits);
  check_shape(problem.logsumexp, "logsumexp", problem.targets.shape, logits);
  check_shape(problem.weight, "weight", {logits.shape[axis]}, logits);
  check_shape(problem.out, "out", loss, logits);
  check_shape(problem.dout, "dout", loss, logits);
  check_same_or_accumulator(problem.weight, "weight", logits.dtype, "logits");
  check_same_or_accumulator(problem.out, "out", logits.dtype, "logits");
  check_same_or_accumulator(problem.dout, "dout", logits.dtype, "logits");
  if (problem.logsumexp && problem.logsumexp.dtype != accumulator_of(logits.dtype)) {
    refuse("logsumexp", "is {}, but logits of {} take {}", to_string(problem.logsumexp.dtype),
           to_string(logits.dtype), to_string(accumulator_of(logits.dtype)));
  }
  check_gradient(problem.dlogits, "dlogits", logits, "logits");
}

void check_and_align(CrossEntropyProblem& problem, const LossSettings& settings) {
  problem.reduction = settings.reduction;
  problem.smooths = settings.smooths;
  check_loss(problem);
  const int rank = problem.logits.rank();
  const int axis = class_axis(problem.logits.shape);
  const Dims order = joined(without(row_major_order(rank), axis), {axis});
  const Dims shape = permuted(problem.logits.shape, order);
  problem.place_strides =
      joined(dense_strides(problem.targets.shape, row_major_order(rank - 1)), {0});
  for_each_operand(problem, [&](Operand& operand) {
    if (&operand == &problem.logits || &operand == &problem.dlogits) {
      operand.strides = permuted(operand.strides, order);
    } else if (&operand == &problem.weight) {
      operand.strides = joined(filled(rank - 1, 0), operand.strides);
    } else {
      operand.strides = joined(operand.strides, filled(rank - operand.rank(), 0));
    }
    operand.shape = shape;
  });
}

void reduce_loss(Request<CrossEntropyProblem>& request, const LossSettings& settings) {
  request.has_no_addends = count_of(request.problem.targets.shape) == 0;
  check_and_align(request.problem, settings);
}

void reduce_loss_backward(Request<LossBackwardCall>& request, const LossSettings& settings) {
  auto problem = std::make_shared<CrossEntropyProblem>();
  problem->named() = request.problem.named();
  check_and_align(*problem, settings);
  request.reduced.problem = std::move(problem);
}

template <class P>
void run_loss(Context& ctx, Reduce<P, LossSettings> reduce, const Views<P>& views,
              const CrossEntropyOptions& options) {
  const double smoothing = options.label_smoothing;
  invocation(reduce, views, {options.reduction, smoothing != 0}, [&] {
    if (!(smoothing >= 0 && smoothing <= 1)) {
      refuse("label_smoothing", "must be from 0 to 1, not {}", smoothing);
    }
    return CrossEntropyValues{options.ignore_index, smoothing};
  }).run(ctx);
}

}  // namespace
}  // namespace detail

Dims cross_entropy_shape(const Dims& logits, const CrossEntropyOptions& options) {
  if (std::ranges::any_of(logits, [](std::int64_t size) { return size < 0; })) {
    detail::refuse("logits", "{} has a negative size", to_string(logits));
  }
  return detail::loss_shape(logits, options.reduction);
}

void cross_entropy(Context& ctx, const ConstView& logits, const ConstView& targets, const View& out,
                   const CrossEntropyOptions& options) {
  using namespace detail;
  run_loss(ctx, reduce_loss,
           {.logits = &logits,
            .targets = &targets,
            .weight = address_or_null(options.weight),
            .out = &out,
            .logsumexp = address_or_null(options.logsumexp),
            .dlogits = address_or_null(options.dlogits)},
           options);
  if (count_of(targets.shape()) == 0) {
    fill(ctx, options.reduction == LossReduction::mean ? std::nan("") : 0.0, out);
  }
}

void cross_entropy_backward(Context& ctx, const ConstView& logits, const ConstView& targets,
                            const ConstView& dout, const View& dlogits,
                            const CrossEntropyOptions& options) {
  using namespace detail;
  run_loss(ctx, reduce_loss_backward,
           {{.logits = &logits,
             .targets = &targets,
             .weight = address_or_null(options.weight),
             .dout = &dout,
             .logsumexp = address_or_null(options.logsumexp),
             .dlogits = &dlogits}},
           options);
}

}  // namespace gemmet
