// The calls of GEMMET_RECORD's file, which are run with exactly their recorded strides, alignments
// and options.

#include "families/recorded_call.hpp"

#include "core/errors.hpp"
#include "core/strides.hpp"
#include "core/text.hpp"
#include "families/attention_workload.hpp"
#include "families/blas_form.hpp"
#include "families/conv.hpp"
#include "families/conv_gradients.hpp"
#include "families/convolution.hpp"
#include "families/fused_product.hpp"
#include "families/gemm.hpp"
#include "families/grouped_product.hpp"
#include "families/recorded.hpp"
#include "families/recorded_workload.hpp"
#include "lists/logs.hpp"
#include "lists/words.hpp"
#include "ops/call.hpp"
#include "plan/problem_text.hpp"

namespace gemmet::tools {
namespace {

using detail::Operand;

class RecordedMatmul final : public Recorded<MatmulWorkload, detail::MatmulProblem> {
 public:
  using Recorded::Recorded;

  /// A scaled GEMM becomes a plain one.
  void apply(const Overrides& overrides) override {
    if (overrides.dtype && is_scaled(problem_)) {
      problem_.a_scale = problem_.b_scale = {};
      for_each_operand(problem_, [&](Operand& operand) { operand.dtype = *overrides.dtype; });
    }
    Recorded::apply(overrides);
  }

  std::string summary() const override {
    const auto [m, n, k, batch] = sizes();
    return fmt::format("{}x{}x{}{} recorded", m, n, k,
                       batch > 1 ? fmt::format(" batch {}", batch) : "");
  }

  Fields fields() const override {
    const auto [m, n, k, batch] = sizes();
    return {{"m", m}, {"n", n}, {"k", k}, {"batch", batch}, {"call", exact_text(problem_)}};
  }

  OperandSpecs operands() const override {
    // A problem's scales are broadcast to out's shape, and a call's are not.
    const auto scale = [](Operand operand, int broadcast_dim) -> std::optional<OperandSpec> {
      if (!operand) return std::nullopt;
      operand.shape[operand.rank() + broadcast_dim] = 1;
      return OperandSpec{layout_of(operand)};
    };
    return {{spec_of(problem_.a), spec_of(problem_.b), spec_of(problem_.bias),
             spec_of(problem_.residual), initial_spec(), scale(problem_.a_scale, -1),
             scale(problem_.b_scale, -2)},
            out_spec(),
            initial};
  }

 private:
  /// m, n, k and batch, with m along out's contiguous dimension as BLAS has it.
  std::array<std::int64_t, 4> sizes() const {
    const Operand& out = problem_.out;
    const auto order = detail::matrix_order(out);
    const int m_dim = order ? order->contiguous : -1;
    return {out.size(m_dim), out.size(-3 - m_dim), problem_.a.size(-1),
            detail::count_of(out.shape) / out.size(-1) / out.size(-2)};
  }

  MatmulOptions options(const Operands& operands) const override {
    MatmulOptions scaled;
    scaled.a_scale = operands.inputs[a_scale];
    scaled.b_scale = operands.inputs[b_scale];
    return with_recorded_options(scaled, operands);
  }
};

class RecordedConv final : public RecordedImages<ConvWorkload, detail::ConvProblem> {
 public:
  using RecordedImages::RecordedImages;

 private:
  ConvOptions options(const Operands& operands) const override {
    const auto [stride, dilation, before, after] = lists_of(problem_);
    return with_recorded_options(ConvOptions{.stride = stride,
                                             .padding = Padding::before_after(before, after),
                                             .dilation = dilation,
                                             .groups = problem_.groups},
                                 operands);
  }
};

/// Without whatever follows the number that ends it.
std::string_view call_alone(std::string_view text) {
  constexpr std::string_view last_field = " workspace=";
  const std::size_t at = text.find(last_field);
  if (at == nowhere) return text;
  return text.substr(0, text.find_first_not_of(decimal_digits, at + last_field.size()));
}

/// The marker is followed by the number of a format.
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
  call.workload = recorded_workload(plain_text(line));
  return true;
}

}  // namespace

std::shared_ptr<TunableWorkload> recorded_workload(std::string_view text) {
  const std::unique_ptr<detail::Problem> problem = detail::parse_problem(text);
  if (const auto* const gemm = problem->as<detail::MatmulProblem>()) {
    return std::make_shared<RecordedMatmul>(*gemm);
  }
  if (const auto* const conv = problem->as<detail::ConvProblem>()) {
    return std::make_shared<RecordedConv>(*conv);
  }
  if (const auto* const attention = problem->as<detail::AttentionProblem>()) {
    return recorded_attention(*attention);
  }
  if (auto gradient = recorded_conv_gradient(*problem)) return gradient;
  if (auto packed = recorded_packed_product(*problem)) return packed;
  if (const auto* const grouped = problem->as<detail::GroupedMatmulProblem>()) {
    return recorded_grouped_product(*grouped);
  }
  if (auto fused = recorded_fused_product(*problem)) return fused;
  throw Unsupported(fmt::format("a recorded {}", problem->name()));
}

const LogFormat gemmet_record{detail::record_marker, call_start, read_call, call_ending};

}  // namespace gemmet::tools
