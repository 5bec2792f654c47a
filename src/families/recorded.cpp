#include "families/recorded.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "families/attention.hpp"
#include "families/attention_backward.hpp"
#include "families/conv.hpp"
#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "families/fused_matmul.hpp"
#include "families/grouped_matmul.hpp"
#include "families/matmul.hpp"
#include "families/packed_matmul.hpp"
#include "plan/problem_text.hpp"

namespace gemmet::detail {
namespace {

std::unique_ptr<Problem> blank_problem(std::string_view operation) {
  if (operation == "matmul" || operation == "scaled_matmul") {
    return std::make_unique<MatmulProblem>();
  }
  if (operation == "packed_matmul") return std::make_unique<PackedMatmulProblem>();
  if (operation == "fused_matmul") return std::make_unique<FusedMatmulProblem>();
  if (operation == "grouped_matmul") return std::make_unique<GroupedMatmulProblem>();
  if (operation == "conv") return std::make_unique<ConvProblem>();
  if (operation == "conv_transpose") return std::make_unique<ConvTransposeProblem>();
  if (operation == "filter_gradient") return std::make_unique<FilterGradientProblem>();
  if (operation == "attention") return std::make_unique<AttentionProblem>();
  if (operation == "attention_backward") return std::make_unique<AttentionBackwardProblem>();
  refuse("op", "'{}' is not known", operation);
}

}  // namespace

std::unique_ptr<Problem> parse_problem(std::string_view text) {
  std::unique_ptr<Problem> problem = blank_problem(text.substr(0, text.find(' ')));
  parse_into(*problem, text);
  return problem;
}

Precision parse_precision(std::string_view name) {
  const auto* const found = std::ranges::find(precision_names, name);
  if (found == precision_names.end()) refuse("precision", "'{}' is not known", name);
  return static_cast<Precision>(found - precision_names.begin());
}

bool is_convolution(const Problem& problem) {
  return problem.is<ConvProblem>() || problem.is<ConvTransposeProblem>() ||
         problem.is<FilterGradientProblem>();
}

}  // namespace gemmet::detail
