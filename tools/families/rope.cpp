// rope and rope_and_append, of n sequences with heads of c and f32 angles. q, k and v are views of
// one product's output, and the cache's pages are shuffled.

#include <numeric>
#include <random>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/copy_baseline.hpp"
#include "families/layer.hpp"
#include "families/trial_cache.hpp"
#include "reference/indexing.hpp"

namespace gemmet::tools {
namespace {

class Rope final : public Layer {
 public:
  static constexpr std::array<std::string_view, 2> names{"rope", "rope_and_append"};

  explicit Rope(const CsvRow& row)
      : Layer(row),
        heads_(row.number("heads", 1)),
        key_heads_(appends() ? row.number("key_heads", 1, heads_) : 0),
        tokens_(row.number("tokens", 1, 1)),
        page_(appends() ? row.number("page", 1, 16) : 1),
        pages_(detail::divide_up(tokens_, page_)) {
    if (std::max({heads_, key_heads_, tokens_, page_}) > detail::int32_limit) {
      detail::refuse("row", "heads, tokens and page must be below 2^31");
    }
  }

  std::string summary() const override {
    if (!appends()) return fmt::format("{}x{}x{}x{}", n_, heads_, tokens_, c_);
    return fmt::format("{}x{}/{}x{}x{} pages of {}", n_, heads_, key_heads_, tokens_, c_, page_);
  }

  Fields fields() const override {
    Fields own{{"n", n_}, {"c", c_}, {"heads", heads_}, {"tokens", tokens_}};
    if (appends()) own.insert(own.end(), {{"key_heads", key_heads_}, {"page", page_}});
    return own;
  }

  std::optional<double> bytes_moved() const override {
    const OperandSpecs specs = operands();
    return 2 * static_cast<double>(specs.inputs[x]->layout.span_bytes() +
                                   specs.inputs[cos]->layout.span_bytes());
  }

  /// A trial has one output, so that holds the rotated queries and then the caches. A row of the
  /// indices has a sequence's positions and then its pages.
  OperandSpecs operands() const override {
    refuse_complex();
    const OperandSpec product{{dtype, {n_, tokens_, heads_ + (2 * key_heads_), c_}}};
    const OperandSpec angles{{detail::accumulator_of(dtype), {tokens_, c_ / 2}}};
    const OperandSpec out{
        {dtype, {query_rows() + Layout{dtype, cache_shape()}.element_count(), c_}}};
    return {{product, angles, angles, OperandSpec{{DType::i32, {n_, tokens_ + pages_}}}, out},
            out,
            initial};
  }

  std::optional<ConditionedInput> conditioned_input(Context& host,
                                                    const Operands& /*random*/) const override {
    reference_.clear();
    std::vector<std::int32_t> shuffled(n_ * pages_);
    std::iota(shuffled.begin(), shuffled.end(), 0);
    std::ranges::shuffle(shuffled, std::mt19937{1});
    Tensor values = host.empty(DType::i32, {n_, tokens_ + pages_});
    for (std::int64_t sequence = 0; sequence < n_; ++sequence) {
      auto* const row = static_cast<std::int32_t*>(values.data()) + (sequence * (tokens_ + pages_));
      std::iota(row, row + tokens_, 0);
      std::copy_n(shuffled.begin() + (sequence * pages_), pages_, row + tokens_);
    }
    return ConditionedInput{indices, std::move(values)};
  }

  void run(Context& ctx, const Operands& operands) const override {
    const auto [q, k, v] = parts_of(operands);
    const RopeAndAppendOptions options = options_of(operands);
    const View out =
        operands.out.slice(0, 0, query_rows()).reshape({n_, tokens_, heads_, c_}).permute(by_heads);
    if (!appends()) return rope(ctx, q, operands[cos], operands[sin], out, {options.positions});
    const View caches = caches_in(operands.out);
    rope_and_append(ctx, q, k, v, operands[cos], operands[sin], out, caches.select(0, 0),
                    caches.select(0, 1), options);
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    const auto [q, k, v] = parts_of(on_host);
    const reference::Rope& right = reference_.get([&, shape = q.shape()] {
      return reference::Rope{shape, on_host[cos], on_host[sin], options_of(on_host), page_};
    });
    if (index[0] < query_rows()) {
      const Dims at = detail::index_at(index[0], {n_, tokens_, heads_});
      return right.out(q, {at[0], at[2], at[1], index[1]});
    }
    const Dims at = detail::index_at(index[0] - query_rows(), cache_shape());
    const ConstView cache = caches_in(on_host[initial]).select(0, at[0]);
    const Dims place{at[1], at[2], at[3], index[1]};
    return at[0] == 0 ? right.k_cache(k, cache, place) : right.v_cache(v, cache, place);
  }

  Baseline baseline(Rig& rig, const Trial& trial) const override {
    return copy_baseline(rig, trial, bytes_moved().value_or(0));
  }

 private:
  static constexpr std::size_t cos = 1;
  static constexpr std::size_t sin = 2;
  static constexpr std::size_t indices = 3;
  static constexpr std::size_t initial = 4;
  static constexpr Dims by_heads{0, 2, 1, 3};

  bool appends() const { return name_ == names[1]; }
  std::int64_t query_rows() const { return n_ * tokens_ * heads_; }
  /// In heads, of the keys and the values together.
  Dims cache_shape() const { return {2, n_ * pages_, key_heads_, page_}; }

  template <class SomeView>
  SomeView caches_in(const SomeView& out) const {
    return out.slice(0, query_rows(), out.shape()[0]).reshape(detail::joined(cache_shape(), {c_}));
  }

  std::array<ConstView, 3> parts_of(const Operands& operands) const {
    const ConstView all = operands[x].permute(by_heads);
    const std::int64_t values = heads_ + key_heads_;
    return {all.slice(1, 0, heads_), all.slice(1, heads_, values),
            all.slice(1, values, values + key_heads_)};
  }

  RopeAndAppendOptions options_of(const Operands& operands) const {
    return {.positions = operands[indices].slice(1, 0, tokens_),
            .page_table = operands[indices].slice(1, tokens_, tokens_ + pages_)};
  }

  std::int64_t heads_;
  std::int64_t key_heads_;
  std::int64_t tokens_;
  std::int64_t page_;
  std::int64_t pages_;
  TrialCache<reference::Rope> reference_;
};

}  // namespace

extern const Family rope_family{layer_table, read_layer<Rope>, Rope::names,
                                "heads,key_heads,tokens,page"};

}  // namespace gemmet::tools
