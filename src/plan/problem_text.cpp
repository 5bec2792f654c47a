#include "plan/problem_text.hpp"

#include <bit>
#include <map>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"

namespace gemmet::detail {
namespace {

constexpr std::array dtypes{DType::f16, DType::bf16, DType::f32,     DType::f64,
                            DType::c64, DType::c128, DType::f8_e4m3, DType::f8_e5m2,
                            DType::i8,  DType::i32,  DType::u8,      DType::i64};

std::string list_text(const Dims& dims, char separator) {
  std::string text;
  for (const std::int64_t value : dims) {
    if (!text.empty()) text += separator;
    text += std::to_string(value);
  }
  return text;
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

Operand operand_in(std::string_view text, std::string_view name, int least_rank) {
  Operand operand;
  operand.present = true;
  const std::string_view dtype = take_until(text, ':');
  const auto* const found =
      std::ranges::find(dtypes, dtype, [](DType known) { return to_string(known); });
  if (found == dtypes.end()) refuse(name, "'{}' is not known", dtype);
  operand.dtype = *found;
  operand.shape = list_in(take_until(text, ':'), 'x', name);
  operand.strides = list_in(take_until(text, ':'), ',', name);
  operand.alignment = number_for<std::uint8_t>(take_until(text, ':'), name);
  operand.conjugate = text == "conj";
  if (operand.rank() < least_rank || operand.rank() != operand.strides.size() ||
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
    case ActivationKind::leaky_relu: return Activation::leaky_relu(parameter);
    case ActivationKind::swish: return Activation::swish(parameter);
    default: return plain;
  }
}

class Printer final : public AttributeVisitor {
 public:
  explicit Printer(std::string& text) : text_(text) {}

 private:
  template <class Value>
  void print(std::string_view name, const Value& value) {
    text_ += fmt::format(" {}={}", name, value);
  }

  void visit(std::string_view name, std::int64_t& value) override { print(name, value); }
  void visit(std::string_view name, std::uint64_t& value) override { print(name, value); }
  void visit(std::string_view name, std::size_t& index, Spellings spellings) override {
    print(name, spellings[index]);
  }
  void visit(std::string_view name, Dims& value) override { print(name, list_text(value, ',')); }
  void visit(std::string_view name, Activation& value) override {
    // Adding 0 turns -0 into 0, which it equals.
    print(name, fmt::format("{}:{}", to_string(value.kind()), value.parameter() + 0.0));
  }

  std::string& text_;
};

class Parser final : public AttributeVisitor {
 public:
  explicit Parser(std::string_view text) {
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
  void visit(std::string_view name, std::int64_t& value) override {
    value = number_for<std::int64_t>(take(name), name);
  }
  void visit(std::string_view name, std::uint64_t& value) override {
    value = number_for<std::uint64_t>(take(name), name);
  }
  void visit(std::string_view name, std::size_t& index, Spellings spellings) override {
    const std::string_view word = take(name);
    const auto found = std::ranges::find(spellings, word);
    if (found == spellings.end()) refuse(name, "'{}' is not known", word);
    index = static_cast<std::size_t>(found - spellings.begin());
  }
  void visit(std::string_view name, Dims& value) override {
    value = list_in(take(name), ',', name);
  }
  void visit(std::string_view name, Activation& value) override {
    value = activation_in(take(name));
  }

  std::map<std::string_view, std::string_view> fields_;
};

/// The family's attributes, and those that every problem has.
void visit_all(Problem& problem, AttributeVisitor& visit) {
  problem.attributes(visit);
  visit("deterministic", problem.deterministic);
  visit("workspace", problem.workspace_limit);
}

}  // namespace

std::string to_text(const Problem& problem) {
  std::string text{problem.name()};
  for (std::size_t position = 0; position < problem.operand_count(); ++position) {
    const Operand& operand = problem.operand(position);
    if (!operand) continue;
    text +=
        fmt::format(" {}={}{}:{}", problem.family().roles[position].name, to_string(operand.dtype),
                    to_string(operand.shape), to_string(operand.strides));
  }
  return text;
}

std::string exact_text(const Problem& problem) {
  std::string text{problem.name()};
  for (std::size_t position = 0; position < problem.operand_count(); ++position) {
    const Operand& operand = problem.operand(position);
    if (!operand) continue;
    text += fmt::format(" {}={}:{}:{}:{}{}", problem.family().roles[position].stored_name,
                        to_string(operand.dtype), list_text(operand.shape, 'x'),
                        list_text(operand.strides, ','), operand.alignment,
                        operand.conjugate ? ":conj" : "");
  }
  Printer printer{text};
  visit_all(const_cast<Problem&>(problem), printer);
  return text;
}

void parse_into(Problem& problem, std::string_view text) {
  const std::string_view operation = take_until(text, ' ');
  Parser parser{text};
  const std::span roles = problem.family().roles;
  const bool has_one_rank = problem.family().ranks == Ranks::one;
  for (std::size_t position = 0; position < roles.size(); ++position) {
    const std::string_view name = roles[position].stored_name;
    if (roles[position].is(Use::optional) && !parser.has(name)) continue;
    problem.operand(position) = operand_in(parser.take(name), name, has_one_rank ? 2 : 1);
    if (has_one_rank && problem.operand(position).rank() != problem.operand(0).rank()) {
      refuse(name, "does not have the rank of {}", roles[0].stored_name);
    }
  }
  visit_all(problem, parser);
  parser.expect_no_more();
  if (operation != problem.name()) refuse("op", "these operands make a {}", problem.name());
}

}  // namespace gemmet::detail
