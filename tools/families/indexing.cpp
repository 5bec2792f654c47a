// gather and scatter, of n slices of c along the middle axis of [outer, size, c].

#include "reference/indexing.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numeric>
#include <random>

#include "core/dtypes.hpp"
#include "families/copy_baseline.hpp"
#include "families/layer.hpp"
#include "families/trial_cache.hpp"

namespace gemmet::tools {
namespace {

class Indexing final : public Layer {
 public:
  static constexpr std::array<std::string_view, 3> names{"gather", "scatter", "scatter_add"};

  explicit Indexing(const CsvRow& row)
      : Layer(row),
        size_(row.number("size", 1, std::max<std::int64_t>(n_, 1))),
        outer_(row.number("outer", 1, 1)),
        is_zipf_(!row.text("indices").empty() && row.choice("indices", distributions) == 1) {}

  std::span<const DType> dtypes() const override {
    static constexpr std::array all{DType::f16,  DType::bf16, DType::f32, DType::f64, DType::c64,
                                    DType::c128, DType::i32,  DType::i64, DType::i8};
    return std::span{all}.first(all.size() - (adds() ? 1 : 0));
  }

  std::string summary() const override {
    return fmt::format("{} of {}{}x{}{}", n_, outer_ > 1 ? fmt::format("{}x", outer_) : "", size_,
                       c_, is_zipf_ ? " zipf" : "");
  }

  Fields fields() const override {
    return {{"n", n_},
            {"c", c_},
            {"size", size_},
            {"outer", outer_},
            {"indices", std::string{distributions[is_zipf_ ? 1 : 0]}}};
  }

  /// Each slice counts once, each row of the table that is in use once, or twice for a sum, and the
  /// indices.
  std::optional<double> bytes_moved() const override {
    const auto rows = static_cast<double>(size_);
    const auto count = static_cast<double>(n_);
    const double used = is_zipf_ ? expected_zipf_rows(count, rows) : std::min(count, rows);
    const double row_bytes = static_cast<double>(outer_) * static_cast<double>(c_) *
                             static_cast<double>(detail::bytes_of(dtype));
    return ((count + (adds() ? 2 * used : used)) * row_bytes) + (count * sizeof(std::int64_t));
  }

  OperandSpecs operands() const override {
    const OperandSpec table{{dtype, {outer_, size_, c_}}};
    const OperandSpec slices{{dtype, {outer_, n_, c_}}};
    const OperandSpec chosen{{DType::i64, {n_}}};
    if (gathers()) return {{table, chosen}, slices};
    return {{slices, chosen, table}, table, initial};
  }

  std::optional<ConditionedInput> conditioned_input(Context& host,
                                                    const Operands& /*random*/) const override {
    scatter_.clear();
    std::mt19937_64 generator{1};
    Tensor rows = host.empty(DType::i64, {size_});
    const std::span shuffled{static_cast<std::int64_t*>(rows.data()),
                             static_cast<std::size_t>(size_)};
    std::iota(shuffled.begin(), shuffled.end(), 0);
    std::ranges::shuffle(shuffled, generator);
    Tensor chosen = host.empty(DType::i64, {n_});
    std::uniform_real_distribution<double> exponent{0, std::log(static_cast<double>(size_) + 1)};
    for (std::int64_t at = 0; at < n_; ++at) {
      const std::int64_t rank =
          is_zipf_ ? static_cast<std::int64_t>(std::exp(exponent(generator))) - 1 : at;
      static_cast<std::int64_t*>(chosen.data())[at] = shuffled[rank % size_];
    }
    return ConditionedInput{indices, std::move(chosen)};
  }

  void run(Context& ctx, const Operands& operands) const override {
    if (gathers()) return gather(ctx, operands[x], operands[indices], operands.out, {.axis = 1});
    scatter(ctx, operands[x], operands[indices], operands.out, {.axis = 1, .add = adds()});
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    if (gathers()) return reference::gather(on_host[x], on_host[indices], 1, index);
    return scatter_.get([&] {
      return reference::Scatter{on_host[x], on_host[indices], on_host[initial], {1, adds()}};
    })(index);
  }

  Baseline baseline(Rig& rig, const Trial& trial) const override {
    return copy_baseline(rig, trial, bytes_moved().value_or(0));
  }

 private:
  static constexpr std::size_t indices = 1;
  static constexpr std::size_t initial = 2;
  static constexpr std::array<std::string_view, 2> distributions{"shuffled", "zipf"};

  /// Row r is drawn about count / (r log(rows)) times. This integrates the chance that it is at
  /// all.
  static double expected_zipf_rows(double count, double rows) {
    const double once = count / std::log(rows + 1);
    return once == 0 ? 0 : (-rows * std::expm1(-once / rows)) - (once * std::expint(-once / rows));
  }

  bool gathers() const { return name_ == names[0]; }
  bool adds() const { return name_ == names[2]; }

  std::int64_t size_;
  std::int64_t outer_;
  bool is_zipf_;
  TrialCache<reference::Scatter> scatter_;
};

}  // namespace

extern const Family indexing_family{layer_table, read_layer<Indexing>, Indexing::names,
                                    "size,outer,indices"};

}  // namespace gemmet::tools
