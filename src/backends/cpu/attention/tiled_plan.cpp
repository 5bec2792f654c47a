#include "backends/cpu/attention/tiled_plan.hpp"

#include <cstring>
#include <optional>
#include <utility>

#include "backends/cpu/attention/naive.hpp"
#include "backends/cpu/attention/softmax_sum.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/common/work_stealing.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

template <class Real>
GEMMET_INLINE void normalise(Real* totals, std::int64_t count, Real factor, Real divisor,
                             bool* is_finite) {
  int others = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    // The sign of a sum that underflows to 0 would depend on the masked keys that follow.
    totals[i] = (totals[i] * factor / divisor) + 0;
    others |= std::abs(totals[i]) <= std::numeric_limits<Real>::max() ? 0 : 1;
  }
  *is_finite = others == 0;
}

/// How much of the workspace a plan has, and its parts as offsets.
struct Workspace {
  Workspace(const AttentionProblem& problem, const TileKernels& kernels)
      : row_bytes(PartialLayout{problem}.pitch * bytes_of(accumulator_of(problem.q.dtype))),
        all_rows(problem.q.size(0) * problem.query_heads() * problem.queries()) {
    ScratchLayout layout;
    queries = layout.take(kernels.tile_rows * std::int64_t{sizeof(Query)});
    partials = layout.take(round_up<std::int64_t>(kernels.tile_rows, 8) * row_bytes);
    scratch = layout.take(std::max(kernels.for_few ? kernels.for_few->scratch_bytes() : 0,
                                   kernels.for_many ? kernels.for_many->scratch_bytes() : 0));
    worker_bytes = layout.bytes();
    const auto limit =
        static_cast<std::int64_t>(std::min<std::size_t>(problem.workspace_limit, INT64_MAX));
    // The problem's own size bounds the workers too, so that a small call takes little.
    const double worth = static_cast<double>(all_rows) * static_cast<double>(problem.keys() + 64) *
                         static_cast<double>(problem.head_size() + problem.value_size()) / 16384;
    workers = std::clamp<std::int64_t>(
        limit / worker_bytes, 1,
        static_cast<std::int64_t>(std::clamp<double>(worth, 1, thread_count())));
    const std::int64_t spare = std::min(limit - (workers * worker_bytes), workers << 18);
    splits = std::min({spare / row_bytes / all_rows, 4 * workers, problem.keys() / key_granule});
    // Where the keys are split depends on the other queries.
    if (workers == 1 || splits < 1 || problem.batch_invariant) splits = 1;
  }

  std::int64_t bytes() const {
    return (workers * worker_bytes) + (splits > 1 ? splits * all_rows * row_bytes : 0);
  }

  /// A split of the keys is a multiple of this.
  static constexpr std::int64_t key_granule = 32;
  std::int64_t row_bytes;
  std::int64_t all_rows;
  /// The most that a run may use.
  std::int64_t workers;
  std::int64_t splits;
  /// Each worker has these. The splits' partial results follow the last.
  std::int64_t queries;
  std::int64_t partials;
  std::int64_t scratch;
  std::int64_t worker_bytes;
};

template <class Real>
class TiledAttention final : public PlanFor<AttentionProblem> {
 public:
  TiledAttention(std::string name, const AttentionProblem& problem, TileKernels kernels,
                 const Workspace& workspace)
      : PlanFor(std::move(name), workspace.bytes()),
        problem_(problem),
        kernels_(std::move(kernels)),
        workspace_(workspace),
        layout_(problem),
        group_(problem.group()),
        slots_(problem.query_starts ? first_slot(problem.queries(), problem.sequences())
                                    : divide_up(problem.queries() * group_, kernels_.tile_rows)),
        tiles_(problem.q.size(0) * problem.key_heads() * slots_),
        naive_(problem),
        store_(row_storer(problem.out)),
        normalise_(dispatch_avx2<normalise<Real>>()) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const Call call{problem_, arguments};
    call.clear_spare_rows();
    const Share share = share_of(call);
    for_each_task(call, share, [&](const Tile& tile, std::int64_t split, std::byte* own) {
      attend(call, tile, split, share.splits, own);
    });
    if (share.splits == 1) return;
    const std::int64_t merged_bytes = share.splits * workspace_.all_rows * workspace_.row_bytes;
    for_each_task(call, {std::clamp<std::int64_t>(merged_bytes >> 15, 1, share.workers), 1},
                  [&](const Tile& tile, std::int64_t /*split*/, std::byte* /*own*/) {
                    merge(call, tile, share.splits);
                  });
  }

 private:
  struct Share {
    std::int64_t workers;
    std::int64_t splits;
    Length length = Length::brief;
  };

  /// It follows from this run's lengths, as a cache is often mostly empty.
  Share share_of(const Call& call) const {
    if (workspace_.workers == 1) return {1, 1};
    // In rough cycles. Reading a key costs as much as a few rows, and a row's ends as some keys.
    const auto cycles_of = [&](std::int64_t rows, std::int64_t keys) {
      return static_cast<double>(rows + 4) * static_cast<double>(keys + 16) *
             static_cast<double>(problem_.head_size() + problem_.value_size() + 16) / 16;
    };
    double total = 0;
    double largest = 0;
    std::int64_t longest = 0;
    for (std::int64_t index = 0; index < problem_.sequences(); ++index) {
      const Sequence sequence = call.sequence(index);
      const std::int64_t rows = sequence.queries.size() * group_;
      if (rows == 0) continue;
      const std::int64_t keys = call.band(sequence, sequence.queries).size();
      total += cycles_of(rows, keys) * static_cast<double>(problem_.key_heads());
      largest = std::max(largest, cycles_of(std::min(rows, kernels_.tile_rows), keys));
      longest = std::max(longest, keys);
    }
    constexpr double least_cycles_per_thread = 6000;
    const double workers = std::clamp(std::floor(total / least_cycles_per_thread), 1.0,
                                      static_cast<double>(workspace_.workers));
    if (workers == 1) return {1, 1};
    // No task is more than a third of a thread's share, unless that makes it too short.
    const auto wanted = static_cast<std::int64_t>(std::ceil(3 * largest * workers / total));
    const std::int64_t splits =
        std::clamp<std::int64_t>(std::min(wanted, longest / 64), 1, workspace_.splits);
    return {std::min(static_cast<std::int64_t>(workers), tiles_ * splits), splits,
            length_of(total)};
  }

  /// Packed sequence s has the slots from floor(its first row / tile_rows) + s on, so that a slot
  /// finds its sequence by bisection. Some hold no tile.
  std::int64_t first_slot(std::int64_t start, std::int64_t sequence) const {
    return (start * group_ / kernels_.tile_rows) + sequence;
  }

  /// Fills in `queries`. A head's last tile comes first, as a causal mask makes it the longest.
  std::optional<Tile> tile_at(const Call& call, std::int64_t number, Query* queries) const {
    std::int64_t slot = slots_ - 1 - (number % slots_);
    const std::int64_t key_head = number / slots_ % problem_.key_heads();
    std::int64_t index = number / slots_ / problem_.key_heads();
    if (problem_.query_starts) {
      for (std::int64_t end = problem_.sequences(); end - index > 1;) {
        const std::int64_t middle = index + ((end - index) / 2);
        (first_slot(call.query_start(middle), middle) <= slot ? index : end) = middle;
      }
      slot -= first_slot(call.query_start(index), index);
      if (slot < 0 || problem_.sequences() == 0) return std::nullopt;
    }
    const Sequence sequence = call.sequence(index);
    const std::int64_t first = slot * kernels_.tile_rows;
    const std::int64_t count =
        std::min(kernels_.tile_rows, (sequence.queries.size() * group_) - first);
    if (count <= 0) return std::nullopt;
    std::int64_t row = sequence.queries.begin + (first / group_);
    for (std::int64_t at = 0, member = first % group_; at < count; ++row, member = 0) {
      const Extent band = call.band(sequence, {row, row + 1});
      for (; member < group_ && at < count; ++member, ++at) {
        queries[at] = {(key_head * group_) + member, row, band};
      }
    }
    return Tile{sequence, key_head, {queries, static_cast<std::size_t>(count)}};
  }

  /// Calls `body(tile, split, the worker's workspace)`.
  template <class Body>
  void for_each_task(const Call& call, const Share& share, const Body& body) const {
    WorkStealing tasks{tiles_ * share.splits, share.workers};
    parallel_chunks(
        share.workers,
        [&](std::int64_t worker) {
          std::byte* const own = call.arguments.workspace + (worker * workspace_.worker_bytes);
          auto* const queries = reinterpret_cast<Query*>(own + workspace_.queries);
          tasks.work(worker, [&](std::int64_t task) {
            const std::optional<Tile> tile = tile_at(call, task / share.splits, queries);
            if (tile) body(*tile, task % share.splits, own);
          });
        },
        share.length);
  }

  /// Where one split leaves a tile's partial results.
  Real* partials_of(const Call& call, const Tile& tile, std::int64_t split) const {
    const Query& first = tile.queries.front();
    const std::int64_t batch = problem_.query_starts ? 0 : tile.sequence.index;
    const std::int64_t head = (batch * problem_.key_heads()) + tile.key_head;
    const std::int64_t row =
        (((head * problem_.queries()) + first.row) * group_) + (first.head % group_);
    return reinterpret_cast<Real*>(call.arguments.workspace +
                                   (workspace_.workers * workspace_.worker_bytes) +
                                   (((split * workspace_.all_rows) + row) * workspace_.row_bytes));
  }

  void attend(const Call& call, const Tile& tile, std::int64_t split, std::int64_t splits,
              std::byte* own) const {
    const Extent band = band_of(tile.queries);
    const std::int64_t part = round_up(divide_up(band.size(), splits), Workspace::key_granule);
    const Extent keys{band.begin + (split * part), band.begin + ((split + 1) * part)};
    const std::int64_t rows = std::ssize(tile.queries);
    const TileKernel& kernel = rows <= kernels_.few_rows ? *kernels_.for_few : *kernels_.for_many;
    std::byte* const partials = own + workspace_.partials;
    kernel.attend(call, tile, keys.within(band), partials, own + workspace_.scratch);
    if (splits == 1) return finish(call, tile, reinterpret_cast<Real*>(partials), own);
    std::memcpy(partials_of(call, tile, split), partials, rows * workspace_.row_bytes);
  }

  SoftmaxSum softmax_of(const Real* partial) const {
    return {{partial[layout_.most]}, partial[layout_.sum]};
  }

  /// Adds the splits to the first, in their order.
  void merge(const Call& call, const Tile& tile, std::int64_t splits) const {
    Real* const first = partials_of(call, tile, 0);
    const std::int64_t count = problem_.value_size();
    for (std::int64_t row = 0; row < std::ssize(tile.queries); ++row) {
      Real* const totals = first + (row * layout_.pitch);
      SoftmaxSum softmax = softmax_of(totals);
      for (std::int64_t split = 1; split < splits; ++split) {
        const Real* const others = totals + (split * workspace_.all_rows * layout_.pitch);
        const SoftmaxSum::Factors factors = softmax.join(softmax_of(others));
        const auto own = static_cast<Real>(factors.own);
        const auto other = static_cast<Real>(factors.other);
        for (std::int64_t i = 0; i < count; ++i) {
          totals[i] = (totals[i] * own) + (others[i] * other);
        }
      }
      totals[layout_.most] = static_cast<Real>(softmax.most.value);
      totals[layout_.sum] = static_cast<Real>(softmax.sum);
    }
    finish(call, tile, first, nullptr);
  }

  void finish(const Call& call, const Tile& tile, Real* partials, std::byte* own) const {
    for (const Query& query : tile.queries) {
      Real* const totals = std::exchange(partials, partials + layout_.pitch);
      if (store_if_finite(call, tile.sequence, query, totals)) continue;
      if (problem_.batch_invariant && tile.queries.size() > 1) {
        // A value that only its neighbours keep may have spoilt it, which alone would not happen.
        kernels_.for_few->attend(call, {tile.sequence, tile.key_head, {&query, 1}}, query.band,
                                 reinterpret_cast<std::byte*>(totals), own + workspace_.scratch);
        if (store_if_finite(call, tile.sequence, query, totals)) continue;
      }
      naive_.attend(call, tile.sequence, query);
    }
  }

  bool store_if_finite(const Call& call, const Sequence& sequence, const Query& query,
                       Real* totals) const {
    const std::int64_t count = problem_.value_size();
    SoftmaxSum softmax = softmax_of(totals);
    const double factor = problem_.sinks ? softmax.join({{call.sink(query.head)}, 1}).own : 1;
    bool is_finite = false;
    normalise_(totals, count, static_cast<Real>(factor), static_cast<Real>(softmax.divisor()),
               &is_finite);
    if (!is_finite) return false;
    store_(reinterpret_cast<const std::byte*>(totals), count, call.out.at(sequence, query),
           call.out.column);
    if (problem_.logsumexp) call.store_logsumexp(sequence, query, softmax.logarithm());
    return true;
  }

  AttentionProblem problem_;
  TileKernels kernels_;
  Workspace workspace_;
  PartialLayout layout_;
  std::int64_t group_;
  /// The places for tiles in one key head of one batch of q, and in all of them.
  std::int64_t slots_;
  std::int64_t tiles_;
  NaiveKernel naive_;
  StoreRow store_;
  decltype(&normalise<Real>) normalise_;
};

}  // namespace

Offer tiled_plan(std::string name, const AttentionProblem& problem, TileKernels kernels) {
  const Workspace workspace{problem, kernels};
  const auto bytes = static_cast<std::size_t>(workspace.bytes());
  if (bytes > problem.workspace_limit) return over_limit(bytes);
  if (problem.q.dtype == DType::f64) {
    return offer<TiledAttention<double>>(std::move(name), problem, std::move(kernels), workspace);
  }
  return offer<TiledAttention<float>>(std::move(name), problem, std::move(kernels), workspace);
}

}  // namespace gemmet::detail::cpu::attention
