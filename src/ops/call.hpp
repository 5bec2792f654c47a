#pragma once

// What every operation does alike: check operands and scalars, and hand a Problem over.

#include <gemmet/plan.hpp>
#include <optional>
#include <string_view>

#include "plan/normalise.hpp"
#include "runtime/context_state.hpp"

namespace gemmet::detail {

/// What the caller calls each operand, for messages.
using Names = PerSlot<std::string_view>;
/// Null where an operand is absent.
using Layouts = PerSlot<const Layout*>;
using Views = PerSlot<const ConstView*>;

template <class T>
const T* address_or_null(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

/// An operation's arguments, checked and reduced.
struct Request {
  Problem problem;
  /// With an empty out there is nothing to do, and `problem` means nothing.
  bool is_empty = false;
  /// The bytes from the first element of the caller's b to the first of the problem's.
  std::int64_t b_offset = 0;
  bool may_tune = true;
};

/// The operands as they were passed, with their layouts' own shapes.
Problem problem_of(Kind kind, const Layouts& layouts, const DeviceTraits& device);
/// The same for views, which may be conjugated.
Problem problem_of(Kind kind, const Views& views, const DeviceTraits& device);

/// Checks the dtypes of a product or a convolution, and what goes with them.
void check_dtypes(const Problem& problem, const Names& names);
/// The part of that which does not depend on the inputs' dtype.
void check_terms(const Problem& problem, const Names& names);
[[noreturn]] void refuse_beside_integers(std::string_view name);
/// Gives bias or residual the shape of out.
void broadcast_to_out(Problem& problem, Slot slot, const Names& names);
/// Gives an operand with one value a channel the shape of out.
void spread_over_channels(Problem& problem, Slot slot, const Names& names);
/// Normalises. An operation whose sums have no terms becomes its epilogue alone.
void finish(Request& request);

/// Throws Unsupported unless x is f16, bf16, f32 or f64.
void check_real(const ConstView& x, Kind kind);
void check_dtype_of_out(const ConstView& x, const ConstView& out);
void check_shape_of_out(const ConstView& x, const ConstView& out);
/// All three.
void check_like_x(Kind kind, const ConstView& x, const ConstView& out);
/// Refuses a copy that would drop an imaginary part.
void check_conversion(const ConstView& x, const ConstView& out, const Names& names);
/// Refuses a number that would become 0 or an infinity in the type that sums of `dtype` have.
void check_range(std::complex<double> number, DType dtype, std::string_view name);
/// The same for the activation's parameter.
void check_range(Activation activation, DType dtype);
void check_index_dtype(const ConstView& view, std::string_view name);
/// An axis that may count from the end, counted from the start.
int checked_axis(int axis, const Dims& shape);

void check_device(Device actual, Device expected, std::string_view name);
/// Refuses an output that repeats an element.
void check_writable(const Layout& out, std::string_view name);
/// Refuses an input that shares an element with an output.
void check_apart(const void* input, const Layout& input_layout, std::string_view input_name,
                 const ConstView& out, std::string_view out_name);

/// The narrowest ScalarUse that admits each scalar.
ScalarUse alpha_use(const Scalar& alpha);
ScalarUse beta_use(const Scalar& beta);

/// Checks what only the data can show (devices, overlap, scalars), and gathers it for a plan.
Arguments bind(Device device, const Views& views, const Names& names, const Scalar& alpha,
               const Scalar& beta);

/// The same for one more scalar.
Factor factor_of(const Scalar& scalar, std::string_view name, const ConstView& out,
                 std::string_view out_name);
/// For a scalar that is only converted to out's dtype, and so may have any size.
Factor element_of(const Scalar& scalar, std::string_view name, const ConstView& out,
                  std::string_view out_name);

/// A one-shot call, ready to run.
struct Call : Request {
  Arguments arguments;
};

/// Finds the plan and runs it.
inline void submit(ContextState& state, Call&& call) {
  if (!call.is_empty) Submission{state}.run(call.problem, call.arguments, call.may_tune);
}

/// How an operation's operands may share memory.
struct Sharing {
  /// The input that may be out itself.
  std::optional<Slot> in_place = std::nullopt;
  bool writes_c_and_d = false;
};

/// The start of a one-shot call that has no plan form: its operands as they were passed, with their
/// devices and their overlap checked.
Call call_of(const ContextState& state, Kind kind, const Views& views, const Names& names,
             const Sharing& sharing = {});

inline void normalise_and_submit(ContextState& state, Call& call) {
  if (call.is_empty) return;
  normalise(call.problem);
  Submission{state}.run(call.problem, call.arguments);
}

/// The plan form's state.
struct PlannedCall {
  Device device;
  Names names;
  /// The operands as they were passed, to compare views with.
  Problem given;
  PerSlot<std::optional<Layout>> layouts;
  Request request;
  /// Null for an empty out.
  PlanPtr plan;
};

std::shared_ptr<const PlannedCall> plan_call(ContextState& state, const Layouts& layouts,
                                             const Names& names, const Problem& given,
                                             Request request);

}  // namespace gemmet::detail
