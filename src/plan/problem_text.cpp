#include "plan/problem_text.hpp"

#include <bit>
#include <map>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"

namespace gemmet::detail {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr PerSlot<std::string_view> slot_names{"a", "b", "bias", "residual", "out", "c", "d"};
const Words scalar_uses{"none", "host", "any"};
const Words precisions{"strict", "tf32", "f32_split"};
constexpr std::array dtypes{DType::f16,  DType::bf16,    DType::f32,     DType::f64, DType::c64,
                            DType::c128, DType::f8_e4m3, DType::f8_e5m2, DType::i8,  DType::i32};
constexpr std::array kinds{Kind::matmul, Kind::scaled_matmul, Kind::conv};

template <class Enum>
std::string_view word_for(Enum value, Words words) {
  return words.begin()[static_cast<std::size_t>(value)];
}

std::string list_text(const Dims& dims, char separator) {
  std::string text;
  for (const std::int64_t value : dims) {
    if (!text.empty()) text += separator;
    text += std::to_string(value);
  }
  return text;
}

template <class Enum>
Enum value_for(std::string_view word, Words words, std::string_view name) {
  const auto* const found = std::ranges::find(words, word);
  if (found == words.end()) refuse(name, "'{}' is not known", word);
  return static_cast<Enum>(found - words.begin());
}

template <class Enum, std::size_t Count, class Name>
Enum one_named(std::string_view word, const std::array<Enum, Count>& values, Name name_for,
               std::string_view name) {
  const auto* const found = std::ranges::find(values, word, name_for);
  if (found == values.end()) refuse(name, "'{}' is not known", word);
  return *found;
}

template <class Number>
Number number_for(std::string_view text, std::string_view name) {
  const std::optional<Number> number = number_in<Number>(text);
  if (!number) refuse(name, "'{}' is not a number in range", text);
  return *number;
}

Dims list_in(std::string_view text, char separator, std::string_view name) {
  Dims dims;
  while (!text.empty()) dims.push_back(number_for<std::int64_t>(take_until(text, separator), name));
  return dims;
}

Operand operand_in(std::string_view text, std::string_view name) {
  Operand operand;
  operand.present = true;
  operand.dtype =
      one_named(take_until(text, ':'), dtypes, [](DType dtype) { return to_string(dtype); }, name);
  operand.shape = list_in(take_until(text, ':'), 'x', name);
  operand.strides = list_in(take_until(text, ':'), ',', name);
  operand.alignment = number_for<std::uint8_t>(take_until(text, ':'), name);
  operand.conjugate = text == "conj";
  if (operand.rank() < 2 || operand.rank() != operand.strides.size() ||
      std::ranges::min(operand.shape) < 1 || !std::has_single_bit(operand.alignment) ||
      operand.alignment > vector_bytes || (!operand.conjugate && !text.empty())) {
    refuse(name, "is not dtype:shape:strides:alignment");
  }
  return operand;
}

Activation activation_in(std::string_view text) {
  const Activation plain = Activation::parse(take_until(text, ':'));
  const auto parameter = number_for<double>(text, "activation");
  switch (plain.kind()) {
    case ActivationKind::clipped_relu: return Activation::clipped_relu(parameter);
    case ActivationKind::elu: return Activation::elu(parameter);
    case ActivationKind::swish: return Activation::swish(parameter);
    default: return plain;
  }
}

class Fields {
 public:
  explicit Fields(std::string_view text) {
    while (!text.empty()) {
      std::string_view value = take_until(text, ' ');
      if (value.empty()) continue;
      const std::string_view name = take_until(value, '=');
      if (!fields_.emplace(name, value).second) refuse(name, "is given twice");
    }
  }

  bool has(std::string_view name) const { return fields_.contains(name); }
  std::string_view take(std::string_view name) {
    const auto field = fields_.extract(name);
    if (!field) refuse(name, "is missing");
    return field.mapped();
  }
  void expect_no_more() const {
    if (!fields_.empty()) refuse(fields_.begin()->first, "is not known");
  }

 private:
  std::map<std::string_view, std::string_view> fields_;
};

Window window_in(Fields& fields, int spatial_rank) {
  Window window;
  for (const auto& [name, member] : {std::pair{"stride", &WindowAxis::stride},
                                     {"dilation", &WindowAxis::dilation},
                                     {"before", &WindowAxis::before},
                                     {"after", &WindowAxis::after}}) {
    const Dims values = list_in(fields.take(name), ',', name);
    if (values.size() != spatial_rank || spatial_rank > max_spatial_rank || spatial_rank < 2) {
      refuse(name, "needs one number for each of two or three spatial dimensions");
    }
    for (int axis = 0; axis < spatial_rank; ++axis) window.at(axis + 2).*member = values[axis];
  }
  window.groups = number_for<std::int64_t>(fields.take("groups"), "groups");
  return window;
}

}  // namespace

std::string_view name_of(Precision precision) { return word_for(precision, precisions); }

Precision parse_precision(std::string_view name) {
  return value_for<Precision>(name, precisions, "precision");
}

std::string exact_text(const Problem& problem) {
  std::string text{name_of(problem.kind)};
  for (const Slot slot : all_slots) {
    const Operand& operand = problem[slot];
    if (!operand) continue;
    text += fmt::format(" {}={}:{}:{}:{}{}", slot_names[slot], to_string(operand.dtype),
                        list_text(operand.shape, 'x'), list_text(operand.strides, ','),
                        operand.alignment, operand.conjugate ? ":conj" : "");
  }
  if (problem.kind == Kind::conv) {
    const auto [stride, dilation, before, after] = lists_of(problem);
    text += fmt::format(" stride={} dilation={} before={} after={} groups={}",
                        list_text(stride, ','), list_text(dilation, ','), list_text(before, ','),
                        list_text(after, ','), problem.window.groups);
  }
  const Formula& formula = problem.formula;
  // Adding 0 turns -0 into 0, which it equals.
  return text +
         fmt::format(
             " alpha={} beta={} activation={}:{} precision={} deterministic={:d} workspace={}",
             word_for(formula.alpha, scalar_uses), word_for(formula.beta, scalar_uses),
             to_string(formula.activation.kind()), formula.activation.parameter() + 0.0,
             name_of(problem.precision), problem.deterministic, problem.workspace_limit);
}

Problem parse_problem(std::string_view text) {
  Problem problem;
  problem.kind =
      one_named(take_until(text, ' '), kinds, [](Kind kind) { return name_of(kind); }, "op");
  Fields fields{text};
  for (const Slot slot : all_slots) {
    const std::string_view name = slot_names[slot];
    const bool is_needed = slot == Slot::a || slot == Slot::b || slot == Slot::out;
    const bool is_scale = slot == Slot::c || slot == Slot::d;
    const bool is_allowed = !is_scale || problem.kind == Kind::scaled_matmul;
    if (!is_needed && !(is_allowed && fields.has(name))) continue;
    problem[slot] = operand_in(fields.take(name), name);
    if (problem[slot].rank() != problem.a.rank()) refuse(name, "does not have the rank of a");
  }
  if (problem.kind == Kind::conv) problem.window = window_in(fields, problem.out.rank() - 2);
  problem.formula = {value_for<ScalarUse>(fields.take("alpha"), scalar_uses, "alpha"),
                     value_for<ScalarUse>(fields.take("beta"), scalar_uses, "beta"),
                     activation_in(fields.take("activation"))};
  problem.precision = parse_precision(fields.take("precision"));
  problem.deterministic =
      value_for<bool>(fields.take("deterministic"), {"0", "1"}, "deterministic");
  problem.workspace_limit = number_for<std::size_t>(fields.take("workspace"), "workspace");
  fields.expect_no_more();
  return problem;
}

}  // namespace gemmet::detail
