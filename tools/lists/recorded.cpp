#include "lists/recorded.hpp"

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "lists/logs.hpp"
#include "lists/words.hpp"
#include "plan/problem_text.hpp"

namespace gemmet::tools {

using detail::Operand;
using detail::Problem;

Problem Recorded::problem() const { return detail::parse_problem(text); }

Recorded Recorded::as(DType dtype) const {
  Problem retyped = problem();
  if (retyped.kind == detail::Kind::scaled_matmul) {
    retyped.kind = detail::Kind::matmul;
    retyped.c = retyped.d = {};
    for (const detail::Slot slot : detail::all_slots) retyped[slot].dtype = dtype;
  }
  const DType input = retyped.a.dtype;
  for (const detail::Slot slot : detail::all_slots) {
    Operand& operand = retyped[slot];
    operand.dtype = operand.dtype == input ? dtype : detail::accumulator_of(dtype);
    operand.alignment =
        std::max(operand.alignment, static_cast<std::uint8_t>(detail::bytes_of(operand.dtype)));
    operand.conjugate = operand.conjugate && detail::is_complex(dtype);
  }
  return {exact_text(retyped)};
}

WorkloadLayouts layouts_of(const Recorded& call, DType dtype) {
  const Problem problem = call.problem();
  const auto layout = [&](const Operand& operand) {
    return operand ? Layout{operand.dtype, operand.shape, operand.strides, operand.alignment}
                   : Layout{dtype, {0}};
  };
  Operand bias = problem.bias;
  if (bias && problem.kind == detail::Kind::conv) {
    bias.shape = {problem.bias.size(1)};
    bias.strides = {problem.bias.stride(1)};
  }
  const auto scale = [&](Operand operand, int constant_dim) -> std::optional<Layout> {
    if (!operand) return std::nullopt;
    operand.shape[operand.rank() + constant_dim] = 1;
    return layout(operand);
  };
  return {layout(problem.a),        layout(problem.b),    layout(bias),        layout(problem.out),
          layout(problem.residual), scale(problem.c, -1), scale(problem.d, -2)};
}

namespace {

/// Without whatever follows the number that ends it.
std::string_view call_alone(std::string_view text) {
  constexpr std::string_view last_field = " workspace=";
  const std::size_t at = text.find(last_field);
  if (at == nowhere) return text;
  return text.substr(0, text.find_first_not_of(decimal_digits, at + last_field.size()));
}

/// The name is followed by the number of a format.
std::size_t call_start(std::string_view text, std::size_t at) {
  const std::string_view rest = text.substr(at + detail::record_marker.size());
  return rest.empty() || is_digit(rest.front()) ? at : nowhere;
}

Ending call_ending(std::string_view text) {
  return call_alone(text).size() < text.size() ? Ending::whole : Ending::unknown;
}

bool read_call(std::string_view text, WorkloadList::Entry& call) {
  std::string_view line = call_alone(text).substr(detail::record_marker.size());
  const std::int64_t format = whole_number(detail::take_until(line, ' '), "format", 1);
  if (format > detail::record_format) {
    detail::refuse("format", "is {}, and this gemmet knows only {}", format, detail::record_format);
  }
  const Problem problem = detail::parse_problem(plain_text(line));
  call.workload = {
      Recorded{exact_text(problem)},
      problem.a.dtype,
      {problem.bias.present, problem.residual.present, problem.formula.activation.kind()}};
  return true;
}

}  // namespace

const LogFormat gemmet_record{detail::record_marker, call_start, read_call, call_ending};

}  // namespace gemmet::tools
