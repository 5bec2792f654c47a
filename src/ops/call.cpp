#include "ops/call.hpp"

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/overlap.hpp"
#include "core/strides.hpp"

namespace gemmet::detail {
namespace {

// These two fill their results in place: copying a temporary costs more than all their checks.

void describe(Operand& operand, const Layout& layout, bool conjugate, const DeviceTraits& device) {
  // Where alignment makes no difference, every operand counts as aligned, and shares its plans.
  const std::size_t alignment = device.needs_alignment ? layout.alignment() : vector_bytes;
  operand.present = true;
  operand.dtype = layout.dtype();
  operand.conjugate = conjugate;
  operand.alignment = static_cast<std::uint8_t>(std::min<std::size_t>(alignment, vector_bytes));
  operand.shape = layout.shape();
  operand.strides = layout.strides();
}

void describe(Factor& factor, const Scalar& scalar, std::string_view name, const ConstView& out,
              std::string_view out_name) {
  const bool is_number = scalar.address() == nullptr;
  if (!is_complex(out.dtype()) &&
      (is_number ? scalar.value().imag() != 0 : is_complex(scalar.dtype()))) {
    refuse(name, "is complex, but {} is {}", out_name, to_string(out.dtype()));
  }
  factor.value = scalar.value();
  if (is_number) return;
  check_device(scalar.device(), out.device(), name);
  check_apart(scalar.address(), Layout{scalar.dtype(), {}}, name, out, out_name);
  factor.address = scalar.address();
  factor.dtype = scalar.dtype();
  factor.conjugate = scalar.is_conjugate();
}

void describe_factor(Factor& factor, const Scalar& scalar, std::string_view name,
                     const ConstView& out, std::string_view out_name) {
  describe(factor, scalar, name, out, out_name);
  std::complex<double> value = scalar.value();
  // The host's own elements can be read now. Only these two dtypes outrange f32.
  if (scalar.address() != nullptr && scalar.device() == Device::cpu() &&
      real_part_of(scalar.dtype()) == DType::f64) {
    const auto* const parts = static_cast<const double*>(scalar.address());
    value = {parts[0], is_complex(scalar.dtype()) ? parts[1] : 0};
  }
  check_range(value, out.dtype(), name);
}

/// Whether residual, once broadcast, is out itself.
bool is_out_itself(const ConstView& residual, const ConstView& out) {
  return residual.data() == out.data() && residual.is_conjugate() == out.is_conjugate() &&
         same_placement(residual.broadcast_to(out.shape()).layout(), out.layout());
}

}  // namespace

Problem problem_of(Kind kind, const Layouts& layouts, const DeviceTraits& device) {
  Problem problem;
  problem.kind = kind;
  for (const Slot slot : all_slots) {
    if (layouts[slot] != nullptr) describe(problem[slot], *layouts[slot], false, device);
  }
  return problem;
}

Problem problem_of(Kind kind, const Views& views, const DeviceTraits& device) {
  Problem problem;
  problem.kind = kind;
  for (const Slot slot : all_slots) {
    const ConstView* view = views[slot];
    if (view != nullptr) describe(problem[slot], view->layout(), view->is_conjugate(), device);
  }
  return problem;
}

void check_dtypes(const Problem& problem, const Names& names) {
  const DType input = problem.a.dtype;
  const DType output = problem.out.dtype;
  if (!is_floating(input) || (problem.kind == Kind::conv && is_complex(input))) {
    throw Unsupported(
        fmt::format("{}: {} takes no {}", names.a, name_of(problem.kind), to_string(input)));
  }
  if (problem.b.dtype != input) {
    refuse(names.b, "is {}, but {} is {}", to_string(problem.b.dtype), names.a, to_string(input));
  }
  if (output != input && output != accumulator_of(input)) {
    refuse(names.out, "is {}, but {} inputs give {}{}", to_string(output), to_string(input),
           to_string(input), is_16_bit_float(input) ? " or f32" : "");
  }
  check_terms(problem, names);
}

void refuse_beside_integers(std::string_view name) {
  refuse(name, "needs a floating-point out, as i32 takes the bare sums");
}

void check_terms(const Problem& problem, const Names& names) {
  const DType output = problem.out.dtype;
  for (const Slot slot : {Slot::bias, Slot::residual}) {
    if (problem[slot] && problem[slot].dtype != output) {
      refuse(names[slot], "is {}, but out is {}", to_string(problem[slot].dtype),
             to_string(output));
    }
  }
  if (is_complex(output) && problem.formula.has_activation()) {
    refuse("activation", "{} is not defined for {}", to_string(problem.formula.activation.kind()),
           to_string(output));
  }
  check_range(problem.formula.activation, output);
  if (problem.precision > Precision::f32_split) {
    refuse("precision", "{} is no Precision", static_cast<int>(problem.precision));
  }
}

void broadcast_to_out(Problem& problem, Slot slot, const Names& names) {
  Operand& operand = problem[slot];
  if (!operand) return;
  const auto strides = broadcast_strides(operand.shape, operand.strides, problem.out.shape);
  if (!strides) {
    refuse(names[slot], "shape {} does not broadcast to out's {}", to_string(operand.shape),
           to_string(problem.out.shape));
  }
  operand.shape = problem.out.shape;
  operand.strides = *strides;
}

void spread_over_channels(Problem& problem, Slot slot, const Names& names) {
  Operand& operand = problem[slot];
  if (!operand) return;
  const Dims& out = problem.out.shape;
  if (operand.shape != Dims{out[1]}) {
    refuse(names[slot], "needs shape ({}), one value a channel, not {}", out[1],
           to_string(operand.shape));
  }
  const std::int64_t stride = operand.strides[0];
  operand.shape = out;
  operand.strides = filled(out.size(), 0);
  operand.strides[1] = stride;
}

void finish(Request& request) {
  Problem& problem = request.problem;
  request.is_empty = count_of(problem.out.shape) == 0;
  const bool sums_nothing = count_of(problem.a.shape) == 0;
  if (request.is_empty || sums_nothing) request.b_offset = 0;
  if (request.is_empty) return;
  if (sums_nothing) {
    problem.kind = problem.out.dtype == DType::i32 ? Kind::fill : Kind::epilogue;
    problem.a = problem.b = problem.c = problem.d = {};
    problem.window = {};
  }
  normalise(problem);
}

void check_real(const ConstView& x, Kind kind) {
  if (!is_floating(x.dtype()) || is_complex(x.dtype())) {
    throw Unsupported(fmt::format("x: {} takes no {}", name_of(kind), to_string(x.dtype())));
  }
}

void check_dtype_of_out(const ConstView& x, const ConstView& out) {
  if (out.dtype() != x.dtype()) {
    refuse("out", "is {}, but x is {}", to_string(out.dtype()), to_string(x.dtype()));
  }
}

void check_shape_of_out(const ConstView& x, const ConstView& out) {
  if (out.shape() != x.shape()) {
    refuse("out", "has shape {}, but x has {}", to_string(out.shape()), to_string(x.shape()));
  }
}

void check_like_x(Kind kind, const ConstView& x, const ConstView& out) {
  check_real(x, kind);
  check_dtype_of_out(x, out);
  check_shape_of_out(x, out);
}

void check_conversion(const ConstView& x, const ConstView& out, const Names& names) {
  if (is_complex(x.dtype()) && !is_complex(out.dtype())) {
    refuse(names.out,
           "is {}, which would drop the imaginary part of {}; copy a view of the real part",
           to_string(out.dtype()), names.a);
  }
}

void check_range(std::complex<double> number, DType dtype, std::string_view name) {
  if (real_part_of(dtype) == DType::f64) return;
  const std::complex<float> narrow{number};
  const auto overflows = [](double part, float rounded) {
    return std::isinf(rounded) && !std::isinf(part);
  };
  // One part of a complex number may vanish beside the other, as any rounding error does.
  if (overflows(number.real(), narrow.real()) || overflows(number.imag(), narrow.imag()) ||
      (narrow == 0.0F && number != 0.0)) {
    refuse(name, "{} is outside the range of f32, in which {} is computed",
           std::abs(number.real()) >= std::abs(number.imag()) ? number.real() : number.imag(),
           to_string(dtype));
  }
}

void check_range(Activation activation, DType dtype) {
  // A ceiling is only compared with, so its rounding is that of the result.
  if (activation.kind() == ActivationKind::clipped_relu) return;
  check_range(activation.parameter(), dtype, "activation");
}

void check_index_dtype(const ConstView& view, std::string_view name) {
  if (view.dtype() != DType::i32 && view.dtype() != DType::i64) {
    refuse(name, "must be i32 or i64, not {}", to_string(view.dtype()));
  }
}

int checked_axis(int axis, const Dims& shape) {
  if (axis < -shape.size() || axis >= shape.size()) {
    refuse("axis", "{} is no dimension of x {}", axis, to_string(shape));
  }
  return axis < 0 ? axis + shape.size() : axis;
}

void check_device(Device actual, Device expected, std::string_view name) {
  if (actual != expected) {
    refuse(name, "is on {}, but the Context is on {}", to_string(actual), to_string(expected));
  }
}

void check_writable(const Layout& out, std::string_view name) {
  const Overlap overlap = overlap_within(out);
  if (overlap == Overlap::no) return;
  refuse(name, "shape {} with strides {} {} an element", to_string(out.shape()),
         to_string(out.strides()), overlap == Overlap::yes ? "repeats" : "may repeat");
}

void check_apart(const void* input, const Layout& input_layout, std::string_view input_name,
                 const ConstView& out, std::string_view out_name) {
  const Overlap overlap = overlap_between(input, input_layout, out.data(), out.layout());
  if (overlap == Overlap::no) return;
  refuse(out_name, "{} {}", overlap == Overlap::yes ? "overlaps" : "may overlap", input_name);
}

ScalarUse alpha_use(const Scalar& alpha) {
  if (alpha.address() != nullptr) return ScalarUse::any;
  if (alpha.value() == 1.0) return ScalarUse::none;
  return alpha.value() == 0.0 ? ScalarUse::any : ScalarUse::host;
}

ScalarUse beta_use(const Scalar& beta) {
  if (beta.address() != nullptr) return ScalarUse::any;
  return beta.value() == 0.0 ? ScalarUse::none : ScalarUse::host;
}

Arguments bind(Device device, const Views& views, const Names& names, const Scalar& alpha,
               const Scalar& beta) {
  const ConstView& out = *views.out;
  Arguments arguments;
  for (const Slot slot : all_slots) {
    const ConstView* view = views[slot];
    // The problem drops an empty input, and kernels know an absent one by its null address.
    if (view == nullptr || count_of(view->shape()) == 0) continue;
    check_device(view->device(), device, names[slot]);
    arguments.data[slot] = bytes_at(*view);
    if (slot == Slot::out || (slot == Slot::residual && is_out_itself(*view, out))) continue;
    check_apart(view->data(), view->layout(), names[slot], out, names.out);
  }
  if (out.dtype() == DType::i32 && alpha_use(alpha) != ScalarUse::none) {
    refuse_beside_integers("alpha");
  }
  describe_factor(arguments.alpha, alpha, "alpha", out, names.out);
  describe_factor(arguments.beta, beta, "beta", out, names.out);
  return arguments;
}

Factor factor_of(const Scalar& scalar, std::string_view name, const ConstView& out,
                 std::string_view out_name) {
  Factor factor;
  describe_factor(factor, scalar, name, out, out_name);
  return factor;
}

Factor element_of(const Scalar& scalar, std::string_view name, const ConstView& out,
                  std::string_view out_name) {
  Factor factor;
  describe(factor, scalar, name, out, out_name);
  return factor;
}

Call call_of(const ContextState& state, Kind kind, const Views& views, const Names& names,
             const Sharing& sharing) {
  Call call{{problem_of(kind, views, state.backend().traits()), count_of(views.out->shape()) == 0},
            {}};
  for (const Slot slot : all_slots) {
    const ConstView* const view = views[slot];
    if (view == nullptr) continue;
    if (count_of(view->shape()) > 0) {
      check_device(view->device(), state.backend().device(), names[slot]);
    }
    call.arguments.data[slot] = bytes_at(*view);
    if (slot < Slot::out || (slot > Slot::out && !sharing.writes_c_and_d)) continue;
    check_writable(view->layout(), names[slot]);
    for (const Slot other : all_slots) {
      const ConstView* const input = views[other];
      if (input == nullptr || other == slot || (other > slot && sharing.writes_c_and_d)) continue;
      if (slot == Slot::out && other == sharing.in_place && is_out_itself(*input, *view)) continue;
      check_apart(input->data(), input->layout(), names[other], *view, names[slot]);
    }
  }
  return call;
}

std::shared_ptr<const PlannedCall> plan_call(ContextState& state, const Layouts& layouts,
                                             const Names& names, const Problem& given,
                                             Request request) {
  for (const auto& [use, name] :
       {std::pair{given.formula.alpha, "alpha"}, {given.formula.beta, "beta"}}) {
    if (use > ScalarUse::any) refuse(name, "{} is no ScalarUse", static_cast<int>(use));
  }
  PlanPtr plan = request.is_empty
                     ? nullptr
                     : Submission{state}.plan_and_reserve(request.problem, request.may_tune);
  PlannedCall call{state.backend().device(), names, given, {}, request, std::move(plan)};
  for (const Slot slot : all_slots) {
    if (layouts[slot] != nullptr) call.layouts[slot] = *layouts[slot];
  }
  return std::make_shared<const PlannedCall>(std::move(call));
}

}  // namespace gemmet::detail
