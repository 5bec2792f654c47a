// Cross-entropy by the online softmax: one pass over a row for its sums, and one for its gradient.
// Each thread adds its rows' losses in f64, and those sums are added in the threads' order.

#include <numeric>
#include <optional>

#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/indexing/index_array.hpp"
#include "backends/cpu/row_gradient/candidates.hpp"
#include "backends/cpu/row_gradient/chunk_buffer.hpp"
#include "core/bad_index.hpp"
#include "core/compensated_sum.hpp"
#include "core/row_gradient_math.hpp"

namespace gemmet::detail::cpu {
namespace {

using P = CrossEntropyProblem;
template <class Real>
using Sums = LogitSums<Real, false, double>;

constexpr std::int64_t tile_rows = 128;
/// Of a tile, between two updates of its rows' maxima.
constexpr std::int64_t tile_columns = 32;
constexpr std::int64_t most_parts = 256;

struct Params {
  P problem;
  CrossEntropyOperands<Accessor> operands;
  RowTiles tiles;
};

template <class Real>
Real element_of(const Accessor& operand, const std::byte* address) {
  Real value = 1;
  if (operand) operand.load(address, 1, &value);
  return value;
}

/// What a row has beside its logits.
template <class Real>
struct Label {
  /// Negative if the row is ignored.
  std::int64_t target = -1;
  Real on_target = 0;
  Real upstream = 0;
};

/// One run, as a thread sees it. The divisor and the total are times `loss_scale`.
template <class Real>
class Losses {
 public:
  Losses(const Params& params, const CrossEntropyArguments& arguments, double divisor)
      : operands_(params.operands),
        arguments_(arguments),
        problem_(params.problem),
        spread_(problem_.smooths
                    ? arguments.label_smoothing / static_cast<double>(problem_.classes())
                    : 0),
        share_(static_cast<Real>(loss_scale / divisor)) {}

  Real spread() const { return static_cast<Real>(spread_); }
  double total() const { return total_.value(); }
  /// Whether an ignored row has sums too.
  bool sums_all_rows() const { return problem_.out && problem_.logsumexp; }

  Label<Real> label_at(const Dims& index) const {
    const std::int64_t target = IndexArray{
        problem_.targets, arguments_.data.targets}[offset_of(index, problem_.targets.strides)];
    if (target == arguments_.ignore_index) return {};
    const Real weight = element_of<Real>(
        operands_.weight, column_of(problem_.weight, arguments_.data.weight, target));
    return {
        target, static_cast<Real>(1 - arguments_.label_smoothing) * weight,
        share_ * element_of<Real>(operands_.dout, operands_.dout.at(arguments_.data.dout, index))};
  }

  /// The sums that the forward pass's logsumexp stands for, if it will do.
  std::optional<Sums<Real>> given_sums(const Dims& index) const {
    if (!problem_.reads_logsumexp()) return std::nullopt;
    const auto logsumexp = element_of<Real>(
        operands_.logsumexp, operands_.logsumexp.at(arguments_.data.logsumexp, index));
    if (!can_subtract(logsumexp, is_16_bit_float(problem_.logits.dtype))) return std::nullopt;
    return Sums<Real>{logsumexp, 1, static_cast<double>(problem_.classes()), 0};
  }

  /// Before the row's gradient is written, which may overwrite the target's logit.
  void record_loss(const Dims& index, const Label<Real>& label, const Sums<Real>& sums) {
    if (!problem_.out) return;
    const Real log_sum = std::log(sums.exponentials);
    if (problem_.logsumexp) {
      const Real logsumexp = sums.maximum + log_sum;
      operands_.logsumexp.store(&logsumexp, 1,
                                operands_.logsumexp.at(arguments_.data.logsumexp, index));
    }
    double loss = 0;
    if (label.target >= 0) {
      std::byte* const row = operands_.logits.at(arguments_.data.logits, index);
      loss = LossRow<Real>::loss(
          sums, log_sum, label.on_target, spread_,
          element_of<Real>(operands_.logits, column_of(problem_.logits, row, label.target)));
    }
    total_.add(loss);
    if (!problem_.sums_losses()) {
      const auto own = static_cast<Real>(loss / loss_scale);
      operands_.out.store(&own, 1, operands_.out.at(arguments_.data.out, index));
    }
  }

 private:
  const CrossEntropyOperands<Accessor>& operands_;
  const CrossEntropyArguments& arguments_;
  const P& problem_;
  double spread_;
  Real share_;
  CompensatedSum<double> total_;
};

template <class Real>
GEMMET_INLINE void add_chunk(Sums<double>& sums, const Real* logits, const Real* weights,
                             std::int64_t count, bool smooths) {
  Real maximum = Sums<Real>::none().maximum;
#pragma omp simd reduction(max : maximum)
  for (std::int64_t i = 0; i < count; ++i) maximum = larger(maximum, logits[i]);
  if (maximum > sums.maximum) sums.raise_to(maximum);
  maximum = static_cast<Real>(sums.maximum);
  Real exponentials = 0;
#pragma omp simd reduction(+ : exponentials)
  for (std::int64_t i = 0; i < count; ++i) exponentials += vectorised_exp(logits[i] - maximum);
  sums.exponentials += exponentials;
  if (!smooths) return;
  double all_weights = 0;
  double gaps = 0;
#pragma omp simd reduction(+ : all_weights, gaps)
  for (std::int64_t i = 0; i < count; ++i) {
    all_weights += weights[i];
    gaps += double{weights[i]} * scaled_gap(maximum, logits[i]);
  }
  sums.weights += all_weights;
  sums.gaps += gaps;
}

template <class Real>
GEMMET_INLINE void along(const Params* params, const CrossEntropyArguments* arguments,
                         double divisor, std::int64_t begin, std::int64_t end, double* total) {
  const P& problem = params->problem;
  const auto& operands = params->operands;
  const std::int64_t classes = problem.classes();
  const Accessor absent;
  const Accessor& class_weights = problem.smooths ? operands.weight : absent;
  Losses<Real> losses{*params, *arguments, divisor};
  ChunkBuffer<Real> logits{operands.logits};
  ChunkBuffer<Real> weights{class_weights, 1, classes};
  ChunkBuffer<Real> dlogits{operands.dlogits};
  params->tiles.for_each(begin, end, [&](const Dims& index, std::int64_t) GEMMET_INLINE_LAMBDA {
    std::byte* const row = operands.logits.at(arguments->data.logits, index);
    const auto for_each_chunk = [&](const auto& use) GEMMET_INLINE_LAMBDA {
      for (std::int64_t at = 0; at < classes; at += most_in_chunk) {
        const std::int64_t count = std::min(most_in_chunk, classes - at);
        use(logits.read(column_of(problem.logits, row, at), count),
            weights.read(column_of(class_weights, arguments->data.weight, at), count), at, count);
      }
    };
    const Label<Real> label = losses.label_at(index);
    const std::optional<Sums<Real>> given = losses.given_sums(index);
    Sums<double> wide{Sums<Real>::none().maximum, 0, 0, 0};
    if (!given && (label.target >= 0 || losses.sums_all_rows())) {
      for_each_chunk(
          [&](const Real* x, const Real* weight, std::int64_t, std::int64_t count)
              GEMMET_INLINE_LAMBDA { add_chunk(wide, x, weight, count, problem.smooths); });
    }
    const Sums<Real> sums =
        given.value_or(Sums<Real>{static_cast<Real>(wide.maximum),
                                  static_cast<Real>(wide.exponentials), wide.weights, wide.gaps});
    losses.record_loss(index, label, sums);
    if (!problem.dlogits) return;
    std::byte* const gradients = operands.dlogits.at(arguments->data.dlogits, index);
    if (label.target < 0) return store_zeros<Real>(operands.dlogits, gradients, 0);
    const LossRow<Real> loss{sums, label.on_target, losses.spread(), label.upstream};
    for_each_chunk([&, loss](const Real* x, const Real* weight, std::int64_t at,
                             std::int64_t count) GEMMET_INLINE_LAMBDA {
      std::byte* const first = column_of(problem.dlogits, gradients, at);
      Real* const values = dlogits.destination(first);
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) {
        values[i] = loss.gradient(vectorised_exp(loss.exponent(x[i])), weight[i]);
      }
      if (label.target >= at && label.target < at + count) {
        values[label.target - at] -= loss.on_target();
      }
      dlogits.write(first, count);
    });
  });
  *total = losses.total();
}

/// The sums of a tile's rows, a member an array so that loops across them are vectorised.
template <class Real>
class TileSums {
 public:
  using Columns = std::array<std::array<Real, tile_rows>, tile_columns>;

  TileSums() { maxima_.fill(Sums<Real>::none().maximum); }

  GEMMET_INLINE void add(const Columns& logits, const Real* weights, std::int64_t columns,
                         std::int64_t rows) {
    std::array<Real, tile_rows> higher = maxima_;
    for (std::int64_t at = 0; at < columns; ++at) {
      for (std::int64_t i = 0; i < rows; ++i) higher[i] = larger(higher[i], logits[at][i]);
    }
    for (std::int64_t i = 0; i < rows; ++i) {
      exponentials_[i] *= vectorised_exp(maxima_[i] - higher[i]);
      gaps_[i] += weights_ != 0 ? weights_ * scaled_gap(higher[i], maxima_[i]) : 0;
    }
    maxima_ = higher;
    for (std::int64_t at = 0; at < columns; ++at) {
      const double weight = weights[at];
      weights_ += weight;
      for (std::int64_t i = 0; i < rows; ++i) {
        exponentials_[i] += vectorised_exp(logits[at][i] - higher[i]);
        gaps_[i] += weight * scaled_gap(higher[i], logits[at][i]);
      }
    }
  }

  Sums<Real> of_row(std::int64_t i) const {
    return {maxima_[i], static_cast<Real>(exponentials_[i]), weights_, gaps_[i]};
  }

 private:
  std::array<Real, tile_rows> maxima_;
  std::array<double, tile_rows> exponentials_{};
  std::array<double, tile_rows> gaps_{};
  double weights_ = 0;
};

template <class Real>
class AcrossRows {
 public:
  AcrossRows(const Params& params, const CrossEntropyArguments& arguments, double divisor)
      : params_(params),
        problem_(params.problem),
        arguments_(arguments),
        logits_(across_rows(problem_.logits)),
        dlogits_(across_rows(problem_.dlogits)),
        losses_(params, arguments, divisor) {
    weights_.fill(1);
  }

  double total() const { return losses_.total(); }

  GEMMET_INLINE void run_tile(Dims index, std::int64_t rows) {
    std::byte* const logits = params_.operands.logits.at(arguments_.data.logits, index);
    std::byte* const dlogits = params_.operands.dlogits.at(arguments_.data.dlogits, index);
    TileSums<Real> tile;
    for (std::int64_t at = 0; at < problem_.classes(); at += tile_columns) {
      tile.add(columns_, weights_.data(), load(logits, at, rows), rows);
    }
    for (std::int64_t i = 0; i < rows; ++i, ++index[-1]) {
      const Label<Real> label = losses_.label_at(index);
      losses_.record_loss(index, label, tile.of_row(i));
      targets_[i] = label.target;
      rows_[i] = {tile.of_row(i), label.on_target, losses_.spread(), label.upstream};
    }
    for (std::int64_t at = 0; problem_.dlogits && at < problem_.classes(); at += tile_columns) {
      const std::int64_t columns =
          problem_.classes() <= tile_columns ? problem_.classes() : load(logits, at, rows);
      for (std::int64_t column = 0; column < columns; ++column) {
        to_gradients(columns_[column].data(), weights_[column], at + column, rows);
        dlogits_.store(columns_[column].data(), rows,
                       column_of(problem_.dlogits, dlogits, at + column));
      }
    }
  }

 private:
  /// Returns how many columns there are from `first` on.
  std::int64_t load(std::byte* logits, std::int64_t first, std::int64_t rows) {
    const std::int64_t columns = std::min(tile_columns, problem_.classes() - first);
    for (std::int64_t at = 0; at < columns; ++at) {
      logits_.load(column_of(problem_.logits, logits, first + at), rows, columns_[at].data());
    }
    if (problem_.weighs_classes()) {
      params_.operands.weight.load(column_of(problem_.weight, arguments_.data.weight, first),
                                   columns, weights_.data());
    }
    return columns;
  }

  GEMMET_INLINE void to_gradients(Real* values, Real weight, std::int64_t column,
                                  std::int64_t rows) const {
#pragma omp simd
    for (std::int64_t i = 0; i < rows; ++i) {
      const Real on_target = rows_[i].on_target();
      const Real gradient =
          rows_[i].gradient(vectorised_exp(rows_[i].exponent(values[i])), weight) -
          (targets_[i] == column ? on_target : 0);
      values[i] = targets_[i] < 0 ? 0 : gradient;
    }
  }

  const Params& params_;
  const P& problem_;
  const CrossEntropyArguments& arguments_;
  Accessor logits_;
  Accessor dlogits_;
  Losses<Real> losses_;
  alignas(64) TileSums<Real>::Columns columns_;
  std::array<Real, tile_columns> weights_;
  std::array<std::int64_t, tile_rows> targets_;
  std::array<LossRow<Real>, tile_rows> rows_;
};

template <class Real>
GEMMET_INLINE void across(const Params* params, const CrossEntropyArguments* arguments,
                          double divisor, std::int64_t begin, std::int64_t end, double* total) {
  AcrossRows<Real> tiles{*params, *arguments, divisor};
  params->tiles.for_each(begin, end,
                         [&](const Dims& index, std::int64_t rows)
                             GEMMET_INLINE_LAMBDA { tiles.run_tile(index, rows); });
  *total = tiles.total();
}

/// The sum of the targets' weights, times `loss_scale`. It refuses a target that is out of range.
double checked_weight_of_targets(const Params& params, const CrossEntropyArguments& arguments) {
  const P& problem = params.problem;
  const IndexArray targets{problem.targets, arguments.data.targets};
  const RowTiles lines{problem.logits.shape, std::numeric_limits<std::int64_t>::max()};
  std::int64_t count = 0;
  CompensatedSum<double> total;
  lines.for_each(0, lines.count(), [&](const Dims& index, std::int64_t rows) {
    const std::int64_t first = offset_of(index, problem.targets.strides);
    const std::int64_t step = rows > 1 ? problem.targets.stride(-2) : 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t target = targets[first + (row * step)];
      if (target == arguments.ignore_index) continue;
      if (target < 0 || target >= problem.classes()) {
        const std::int64_t place = offset_of(index, problem.place_strides) +
                                   (row > 0 ? row * problem.place_strides[-2] : 0);
        refuse_index(BadIndex::targets, place, target, 0, problem.classes() - 1);
      }
      ++count;
      if (!problem.weight) continue;
      const std::byte* const weight = column_of(problem.weight, arguments.data.weight, target);
      total.add(loss_scale * (problem.logits.dtype == DType::f64
                                  ? element_of<double>(params.operands.weight, weight)
                                  : element_of<float>(params.operands.weight, weight)));
    }
  });
  return problem.weight ? total.value() : loss_scale * static_cast<double>(count);
}

using LossKernel = void (*)(const Params*, const CrossEntropyArguments*, double, std::int64_t,
                            std::int64_t, double*);

void run_loss(const Params& params, LossKernel kernel, const CrossEntropyArguments& arguments) {
  const P& problem = params.problem;
  const double weight = checked_weight_of_targets(params, arguments);
  const double divisor = problem.reduction == LossReduction::mean ? weight : loss_scale;
  constexpr std::int64_t least_per_part = 1 << 13;
  const std::int64_t elements = count_of(problem.logits.shape);
  const std::int64_t tiles = params.tiles.count();
  const std::int64_t parts = std::clamp<std::int64_t>(
      std::min({elements / least_per_part, tiles, most_parts}), 1, thread_count());
  std::array<double, most_parts> totals;
  const auto run_part = [&](std::int64_t part) {
    kernel(&params, &arguments, divisor, tiles * part / parts, tiles * (part + 1) / parts,
           &totals[part]);
  };
  parallel_chunks(parts, run_part, length_of(16 * static_cast<double>(elements)));
  if (!problem.sums_losses()) return;
  const double loss = std::accumulate(totals.begin(), totals.begin() + parts, 0.0) / divisor;
  if (problem.out.dtype == DType::f64) {
    return params.operands.out.store(&loss, 1, arguments.data.out);
  }
  const auto narrow = static_cast<float>(loss);
  params.operands.out.store(&narrow, 1, arguments.data.out);
}

template <auto InF32, auto InF64>
Offer offer_loss(const char* name, const P& problem, std::int64_t most_rows) {
  const LossKernel kernel =
      problem.logits.dtype == DType::f64 ? dispatch_avx512<InF64>() : dispatch_avx512<InF32>();
  const Params params{problem, accessors_of(problem.named()), {problem.logits.shape, most_rows}};
  return offer_function<P>(name, [kernel, params](const CrossEntropyArguments& arguments) {
    run_loss(params, kernel, arguments);
  });
}

}  // namespace

Offer loss_rows(const P& problem, const Planner& /*planner*/) {
  return offer_loss<along<float>, along<double>>("rows", problem, 1);
}

Offer loss_across_rows(const P& problem, const Planner& /*planner*/) {
  if (problem.logits.rank() < 2) return refusal("it takes several rows");
  return offer_loss<across<float>, across<double>>("across_rows", problem, tile_rows);
}

}  // namespace gemmet::detail::cpu
