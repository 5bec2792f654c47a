#include "tune/attention_backward_oracle.hpp"

#include <numeric>

#include "reference/sums.hpp"
#include "tune/host_operands.hpp"

namespace gemmet::detail {
namespace {

using P = AttentionBackwardProblem;

/// A power of two, so that it may be applied before or after a rounding.
constexpr double scale = 1.0 / 16;

/// A row of one operand, which is read again only for another index.
class Row {
 public:
  Row(const P& problem, const HostOperands& operands, std::size_t position)
      : operands_(operands),
        position_(position),
        operand_(problem.operand(position)),
        values_(static_cast<std::size_t>(operand_.rank() == 4 ? operand_.size(3) : 1)) {}

  const std::vector<double>& at(std::int64_t batch, std::int64_t head, std::int64_t row) {
    const std::int64_t offset =
        (batch * operand_.stride(0)) + (head * operand_.stride(1)) + (row * operand_.stride(2));
    if (offset_ != offset) operands_.read(position_, offset, operand_.stride(-1), values_);
    offset_ = offset;
    return values_;
  }

 private:
  const HostOperands& operands_;
  std::size_t position_;
  const Operand& operand_;
  std::vector<double> values_;
  std::int64_t offset_ = INT64_MIN;
};

double dot(const std::vector<double>& x, const std::vector<double>& y) {
  return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
}

bool keeps(const P& problem, std::int64_t query, std::int64_t key) {
  const std::int64_t shift = problem.from_bottom_right ? problem.k.size(2) - problem.q.size(2) : 0;
  const std::int64_t after = key - query - shift;
  return (problem.after == AttentionProblem::unbounded || after <= problem.after) &&
         (problem.before == AttentionProblem::unbounded || -after <= problem.before);
}

}  // namespace

AnyValues AttentionBackwardOracle::values() const { return AnyValues{AttentionValues{scale, 0}}; }

/// The log-sum-exp stays above the scores. With small integers all weights are 1, and ds is exact.
double AttentionBackwardOracle::input(std::size_t position, Distribution distribution,
                                      double uniform) const {
  const bool is_logsumexp = position == P::position_of("logsumexp");
  if (distribution == Distribution::fractions) return is_logsumexp ? 4 + uniform : uniform;
  if (is_logsumexp || position == P::position_of("q") || position == P::position_of("out")) {
    return 0;
  }
  return std::copysign(1.0, uniform);
}

reference::Expected AttentionBackwardOracle::expected(const HostOperands& operands,
                                                      std::size_t position,
                                                      const Dims& index) const {
  Row q{problem_, operands, P::position_of("q")};
  Row k{problem_, operands, P::position_of("k")};
  Row v{problem_, operands, P::position_of("v")};
  Row out{problem_, operands, P::position_of("out")};
  Row dout{problem_, operands, P::position_of("dout")};
  Row logsumexp{problem_, operands, P::position_of("logsumexp")};
  const bool is_dq = position == P::position_of("dq");
  const std::int64_t group = problem_.forward().group();
  const std::int64_t batch = index[0];
  const auto column = static_cast<std::size_t>(index[3]);
  double sum = 0;
  // Of the addends whose weights are not exact.
  double squares = 0;
  double count = 0;
  for (std::int64_t at = 0; at < (is_dq ? problem_.k.size(2) : group * problem_.q.size(2)); ++at) {
    const std::int64_t head = is_dq ? index[1] : (index[1] * group) + (at % group);
    const std::int64_t query = is_dq ? index[2] : at / group;
    const std::int64_t key = is_dq ? at : index[2];
    if (!keeps(problem_, query, key)) continue;
    const auto& of_q = q.at(batch, head, query);
    const auto& of_k = k.at(batch, head / group, key);
    const auto& of_dout = dout.at(batch, head, query);
    const double weight = std::exp((scale * dot(of_q, of_k)) - logsumexp.at(batch, head, query)[0]);
    double addend = weight;
    if (position == P::position_of("dv")) {
      addend *= of_dout[column];
    } else {
      addend *=
          scale * (is_dq ? of_k : of_q)[column] *
          (dot(of_dout, v.at(batch, head / group, key)) - dot(of_dout, out.at(batch, head, query)));
    }
    sum += addend;
    squares += weight == 1 ? 0 : addend * addend;
    count += weight == 1 ? 0 : 1;
  }
  // The factors' roundings grow like a random walk, and small ones leave f16's normal range.
  const double roundoff = reference::format_of(problem_.q.dtype).roundoff;
  return {sum,
          (roundoff * ((6 * std::sqrt(squares)) + std::abs(sum))) + (0x1p-23 * std::sqrt(count))};
}

double AttentionBackwardOracle::cost() const {
  const AttentionProblem forward = problem_.forward();
  return static_cast<double>(std::max(forward.keys(), forward.group() * forward.queries())) *
         static_cast<double>(forward.head_size() + (2 * forward.value_size()));
}

/// A NaN in the last value, which a causal mask hides from all but the last query.
std::vector<Probe> AttentionBackwardOracle::probes(const HostOperands& /*operands*/,
                                                   std::span<const Dims> /*sampled*/) const {
  const std::int64_t last = problem_.q.size(2) - 1;
  return {{P::position_of("v"),
           (problem_.v.size(2) - 1) * problem_.v.stride(2),
           std::nan(""),
           {{0, 0, last, 0}, {0, 0, std::max<std::int64_t>(last - 1, 0), 0}}}};
}

}  // namespace gemmet::detail
