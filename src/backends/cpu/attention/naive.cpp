#include "backends/cpu/attention/naive.hpp"

#include "backends/cpu/attention/candidates.hpp"
#include "backends/cpu/attention/mask.hpp"
#include "backends/cpu/attention/softmax_sum.hpp"
#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "core/unbounded_sum.hpp"

namespace gemmet::detail::cpu::attention {

NaiveKernel::NaiveKernel(const AttentionProblem& problem)
    : load_(row_loader(problem.q)),
      load_bias_(bias_loader(problem)),
      store_(converting_storer(DType::f64, problem.out)) {}

template <class Real>
void NaiveKernel::attend_columns(const Call& call, const Sequence& sequence, const Query& query,
                                 const Extent& columns) const {
  const AttentionProblem& problem = call.problem;
  const std::int64_t head_size = problem.head_size();
  std::array<Real, row_capacity> of_query;
  std::array<Real, row_capacity> of_key;
  const auto load = [&](const HeadArray& array, const std::byte* row, const Extent& part,
                        Real* to) {
    load_(row + (part.begin * array.column * array.element_bytes), array.column, part.size(),
          reinterpret_cast<std::byte*>(to));
  };
  std::int64_t loaded = -1;
  const auto dot_with = [&](const std::byte* k, double unit) {
    double dot = 0;
    for (std::int64_t first = 0; first < head_size; first += row_capacity) {
      const Extent part{first, std::min(first + row_capacity, head_size)};
      if (loaded != first) load(call.q, call.q.at(sequence, query), part, of_query.data());
      loaded = first;
      load(call.k, k, part, of_key.data());
      const std::int64_t count = part.size();
#pragma omp simd reduction(+ : dot)
      for (std::int64_t i = 0; i < count; ++i) dot += (of_query[i] * unit) * (of_key[i] * unit);
    }
    return dot;
  };

  SoftmaxSum softmax;
  std::array<UnboundedSum, row_capacity> totals;
  std::fill_n(totals.begin(), columns.size(), UnboundedSum{});
  const auto add_key = [&](std::int64_t key, const std::byte* k, const std::byte* v) {
    if (std::isnan(softmax.sum)) return;
    Real bias = 0;
    if (load_bias_ != nullptr) {
      load_bias_(call.mask.at(sequence, query, sequence.keys.begin + key), 0, 1,
                 reinterpret_cast<std::byte*>(&bias));
    }
    if (bias == -HUGE_VAL) return;
    const WideScore score = wide_score([&](double unit) { return dot_with(k, unit); },
                                       call.arguments.scale, call.arguments.softcap, bias);
    const auto [own, other] = softmax.join({score, 1});
    load(call.v, v, columns, of_key.data());
    for (std::int64_t i = 0; i < columns.size(); ++i) {
      if (own != 1) totals[i].multiply(own);
      totals[i].add(of_key[i], other);
    }
  };
  call.for_each_key(sequence, query.head / problem.group(), query.band, add_key);

  const double factor = softmax.join({{call.sink(query.head)}, 1}).own;
  std::array<double, row_capacity> means;
  for (std::int64_t i = 0; i < columns.size(); ++i) {
    totals[i].multiply(factor);
    means[i] = totals[i].mean(softmax.divisor());
  }
  store_(reinterpret_cast<const std::byte*>(means.data()), columns.size(),
         call.out.at(sequence, query, columns.begin), call.out.column);
  if (problem.logsumexp) call.store_logsumexp(sequence, query, softmax.logarithm());
}

void NaiveKernel::attend(const Call& call, const Sequence& sequence, const Query& query) const {
  const std::int64_t value_size = call.problem.value_size();
  for (std::int64_t first = 0; first < value_size; first += row_capacity) {
    const Extent columns{first, std::min(first + row_capacity, value_size)};
    call.problem.q.dtype == DType::f64 ? attend_columns<double>(call, sequence, query, columns)
                                       : attend_columns<float>(call, sequence, query, columns);
  }
}

Offer naive(const AttentionProblem& problem, const Planner& /*planner*/) {
  return offer_function<AttentionProblem>("naive", [problem, kernel = NaiveKernel{problem}](
                                                       const AttentionArguments& arguments) {
    const Call call{problem, arguments};
    call.clear_spare_rows();
    const std::int64_t heads = problem.query_heads();
    for (std::int64_t index = 0; index < problem.sequences(); ++index) {
      const Sequence sequence = call.sequence(index);
      const std::int64_t queries = sequence.queries.size();
      const std::int64_t cost =
          (sequence.keys.size() + 1) * (problem.head_size() + problem.value_size());
      parallel_for(heads * queries, cost, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t at = begin; at < end; ++at) {
          const std::int64_t row = sequence.queries.begin + (at % queries);
          kernel.attend(call, sequence, {at / queries, row, call.band(sequence, {row, row + 1})});
        }
      });
    }
  });
}

}  // namespace gemmet::detail::cpu::attention
