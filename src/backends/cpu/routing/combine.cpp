#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/indexing/index_array.hpp"
#include "backends/cpu/routing/candidates.hpp"
#include "core/bad_index.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// sums += factor * x, on buffers.
template <class Real>
GEMMET_INLINE void add_scaled(const std::byte* x, Real factor, std::int64_t count, Real* sums) {
  const auto* const addends = reinterpret_cast<const Real*>(x);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) sums[i] += factor * addends[i];
}

template <class Real>
class CombineByLists final : public PlanFor<CombineProblem> {
 public:
  explicit CombineByLists(const CombineProblem& problem)
      : PlanFor("lists", problem.put ? links_of(problem) * sizeof(std::int64_t) : 0),
        problem_(problem),
        load_weight_(problem.row_weights ? row_loader(problem.row_weights) : nullptr),
        load_residual_(row_loader(problem.residual)),
        store_(row_storer(problem.out)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t used = used_rows(arguments);
    const std::int64_t tokens = problem_.out.size(0);
    // The first row of each token, and after those the next row of each row.
    auto* const links = reinterpret_cast<std::int64_t*>(arguments.workspace);
    if (problem_.put) link_rows(arguments, used, links);
    const std::int64_t n = problem_.out.size(1);
    const std::int64_t pieces = divide_up(n, row_capacity);
    const std::int64_t cost = std::min(n, row_capacity) * (1 + (used / tokens));
    parallel_for(tokens * pieces, cost, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t at = begin; at < end; ++at) {
        const std::int64_t token = at / pieces;
        const std::int64_t column = at % pieces * row_capacity;
        if (problem_.put) {
          sum_piece(arguments, token, column, links[token], links + tokens);
        } else {
          sum_piece(arguments, token, column, token < used ? token : none, nullptr);
        }
      }
    });
  }

 private:
  static constexpr std::int64_t none = -1;

  static std::size_t links_of(const CombineProblem& problem) {
    return static_cast<std::size_t>(problem.out.size(0) + problem.x.size(0));
  }

  std::int64_t used_rows(const Arguments& arguments) const {
    const std::int64_t last = problem_.ends.size(0) - 1;
    if (last < 0) return 0;
    const std::int64_t rows = problem_.x.size(0);
    const std::int64_t end =
        IndexArray{problem_.ends, arguments.data.ends}[last * problem_.ends.stride(0)];
    if (end < 0 || end > rows) refuse_index(BadIndex::ends, last, end, 0, rows);
    return end;
  }

  void link_rows(const Arguments& arguments, std::int64_t used, std::int64_t* links) const {
    const IndexArray put{problem_.put, arguments.data.put};
    const std::int64_t stride = problem_.put.stride(0);
    const std::int64_t tokens = problem_.out.size(0);
    for (std::int64_t row = 0; row < used; ++row) {
      const std::int64_t token = put[row * stride];
      if (token >= tokens) refuse_index(BadIndex::put, row, token, 0, tokens - 1);
    }
    std::fill_n(links, tokens, none);
    for (std::int64_t row = used - 1; row >= 0; --row) {
      const std::int64_t token = put[row * stride];
      if (token >= 0) links[tokens + row] = std::exchange(links[token], row);
    }
  }

  /// `next` is null if the token has no row after `row`.
  void sum_piece(const Arguments& arguments, std::int64_t token, std::int64_t column,
                 std::int64_t row, const std::int64_t* next) const {
    const auto& data = arguments.data;
    const auto at = [column](std::byte* first, const Operand& matrix, std::int64_t line) {
      return first +
             (((line * matrix.stride(0)) + (column * matrix.stride(1))) * bytes_of(matrix.dtype));
    };
    const std::int64_t count = std::min(row_capacity, problem_.out.size(1) - column);
    RowBuffer buffer;
    auto* const sums = reinterpret_cast<Real*>(buffer.data());
    std::fill_n(sums, count, Real{});
    for (; row != none; row = next != nullptr ? next[row] : none) {
      Real weight = 1;
      if (const Operand& weights = problem_.row_weights) {
        load_weight_(data.row_weights + (row * weights.stride(0) * bytes_of(weights.dtype)), 0, 1,
                     reinterpret_cast<std::byte*>(&weight));
      }
      add_scaled_(at(data.x, problem_.x, row), weight, count, sums);
    }
    if (const Operand& residual = problem_.residual) {
      RowBuffer addends;
      load_residual_(at(data.residual, residual, token), residual.stride(1), count, addends.data());
      add_scaled_(addends.data(), 1, count, sums);
    }
    store_(buffer.data(), count, at(data.out, problem_.out, token), problem_.out.stride(1));
  }

  CombineProblem problem_;
  LoadRow load_weight_;
  LoadRow load_residual_;
  StoreRow store_;
  decltype(&add_scaled<Real>) add_scaled_ = dispatch_avx2<add_scaled<Real>>();
};

}  // namespace

Offer combine_by_lists(const CombineProblem& problem, const Planner& /*planner*/) {
  return problem.x.dtype == DType::f64 ? offer<CombineByLists<double>>(problem)
                                       : offer<CombineByLists<float>>(problem);
}

}  // namespace gemmet::detail::cpu
