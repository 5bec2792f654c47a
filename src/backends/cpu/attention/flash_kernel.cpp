// FlashAttention on the GEMM's microkernels, transposed: S^T = K Q^T, and O^T += V^T P^T. A panel's
// columns are queries. So the scores come out as the panel that the second product takes, and stay
// in L1, while a block of k and v is packed once for all the panels of a tile.

#include "backends/cpu/attention/flash_kernel.hpp"

#include <cstring>
#include <limits>

#include "backends/cpu/attention/mask.hpp"
#include "backends/cpu/attention/online_softmax.hpp"
#include "backends/cpu/gemm/kernels/flushing.hpp"
#include "backends/cpu/gemm/packer.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

/// The layout into which rows of q, k or v are gathered, where they are not evenly spaced.
Operand gathered(const Operand& operand) {
  return {.present = true,
          .dtype = operand.dtype,
          .shape = {2, operand.size(3)},
          .strides = {operand.size(3), 1}};
}

/// A panel's scores fit L1, and the packed k and v a part of L2.
std::int64_t keys_per_block(const AttentionProblem& problem, const Microkernel& kernel) {
  const std::int64_t for_l1 = (32 << 10) / (kernel.columns * word_bytes_of(kernel.element));
  const std::int64_t key_bytes =
      (problem.head_size() + problem.value_size()) * element_bytes_of(kernel.element);
  const std::int64_t most = std::min({most_block_keys, for_l1, l2_bytes() / 4 / key_bytes});
  return std::max<std::int64_t>(most / 32, 1) * 32;
}

template <class Real>
class FlashKernel final : public TileKernel {
 public:
  FlashKernel(const AttentionProblem& problem, const Microkernel& kernel, std::int64_t tile_rows)
      : kernel_(kernel),
        is_paged_(problem.page_table),
        head_size_(problem.head_size()),
        value_size_(problem.value_size()),
        block_keys_(keys_per_block(problem, kernel)),
        key_multiple_(group_of(kernel.element) * kernel.word_multiple),
        layout_(problem),
        pack_q_({gathered(problem.q), -2}, kernel.element),
        pack_k_({is_paged_ ? gathered(problem.k) : problem.k, -2}, kernel.element),
        pack_v_({is_paged_ ? gathered(problem.v) : problem.v, -1}, kernel.element),
        copy_(row_copier(problem.q.dtype)),
        load_bias_(bias_loader(problem)),
        k_stride_(in_odd_lines(pack_k_.padded_bytes(head_size_))),
        v_stride_(in_odd_lines(pack_v_.padded_bytes(block_keys_))),
        q_panel_bytes_(pack_q_.padded_bytes(head_size_) * kernel.columns),
        partial_panel_size_((layout_.most + square_side) * kernel.columns),
        bias_pitch_(block_keys_ + line_lanes<Real>) {
    const std::int64_t panels = tile_rows / kernel.columns;
    const std::int64_t row_bytes = bytes_of(problem.q.dtype) * (head_size_ + value_size_);
    const std::int64_t bias_bytes = problem.mask ? bias_pitch_ * kernel.columns * word : 0;
    q_ = scratch_.take(panels * q_panel_bytes_);
    partials_ = scratch_.take(panels * partial_panel_size_ * word);
    k_ = scratch_.take(block_keys_ * k_stride_);
    v_ = scratch_.take(layout_.most * v_stride_);
    scores_ = scratch_.take(block_keys_ * kernel.columns * word);
    bias_rows_ = scratch_.take(bias_bytes);
    biases_ = scratch_.take(bias_bytes);
    gathered_ = scratch_.take(std::max(is_paged_ ? block_keys_ : 0, kernel.columns) * row_bytes);
    packing_ = scratch_.take(std::max({pack_q_.scratch_bytes(kernel.columns, head_size_),
                                       pack_k_.scratch_bytes(block_keys_, head_size_),
                                       pack_v_.scratch_bytes(value_size_, block_keys_)}));
  }

  std::int64_t scratch_bytes() const override { return scratch_.bytes(); }

  void attend(const Call& call, const Tile& tile, const Extent& keys, std::byte* partials,
              std::byte* scratch) const override {
    Work work{call, tile, scratch, &kernel_, &kernel_};
    const std::int64_t panels = divide_up(std::ssize(tile.queries), kernel_.columns);
    for (std::int64_t panel = 0; panel < panels; ++panel) begin_panel(work, panel);
    if (kernel_.enter != nullptr) kernel_.enter();
    // Blocks begin at multiples of their size, so a query's sums do not depend on its tile.
    for (Extent block{0, keys.begin}; block.end < keys.end;) {
      block = {block.end, std::min(keys.end, round_up(block.end + 1, block_keys_))};
      work.block = block;
      work.k = nullptr;
      prefetch_block(work, Extent{block.end, block.end + block_keys_}.within(keys));
      for (std::int64_t panel = 0; panel < panels; ++panel) add_block(work, panel);
    }
    if (kernel_.leave != nullptr) kernel_.leave();
    for (std::int64_t panel = 0; panel < panels; ++panel) {
      transpose_words(
          word, bytes(partials_of(work, panel)), kernel_.columns * word, layout_.most + square_side,
          round_up(std::ssize(queries_of(work, panel)), square_side),
          partials + (panel * kernel_.columns * layout_.pitch * word), layout_.pitch * word);
    }
  }

 private:
  static constexpr std::int64_t word = sizeof(Real);
  static constexpr std::int64_t lanes = line_lanes<Real>;

  struct Work {
    const Call& call;
    const Tile& tile;
    std::byte* scratch;
    /// For each product: the microkernel, or its stand-in once a subnormal could be flushed.
    const Microkernel* for_scores;
    const Microkernel* for_values;
    LeastExponent least_of_q = exponent_of_none;
    Extent block{};
    /// The block's rows of k. Null until a panel needs the block, which a mask may prevent.
    const std::byte* k = nullptr;
    std::int64_t k_stride = 0;
    Prefetcher next_k{};
    Prefetcher next_v{};
  };

  static std::byte* bytes(Real* first) { return reinterpret_cast<std::byte*>(first); }
  static Real* reals(const Work& work, std::int64_t offset) {
    return reinterpret_cast<Real*>(work.scratch + offset);
  }
  Real* partials_of(const Work& work, std::int64_t panel) const {
    return reals(work, partials_) + (panel * partial_panel_size_);
  }
  std::span<const Query> queries_of(const Work& work, std::int64_t panel) const {
    const auto rest = work.tile.queries.subspan(panel * kernel_.columns);
    return rest.first(std::min(std::ssize(rest), kernel_.columns));
  }

  void begin_panel(Work& work, std::int64_t panel) const {
    const HeadArray& q = work.call.q;
    const std::span queries = queries_of(work, panel);
    std::byte* const rows = work.scratch + gathered_;
    std::byte* row = rows;
    for (const Query& query : queries) {
      copy_(q.at(work.tile.sequence, query), q.column, head_size_, row, 1);
      row += head_size_ * q.element_bytes;
    }
    pack_q_.pack_panels({rows, std::ssize(queries), head_size_},
                        work.scratch + q_ + (panel * q_panel_bytes_), kernel_.columns,
                        q_panel_bytes_, work.scratch + packing_);
    if (kernel_.unflushing != nullptr) {
      work.least_of_q =
          std::min(work.least_of_q, least_exponent(rows, std::ssize(queries) * head_size_));
    }
    Real* const partials = partials_of(work, panel);
    std::fill_n(partials, partial_panel_size_, Real{0});
    std::fill_n(partials + (layout_.most * kernel_.columns), kernel_.columns,
                -std::numeric_limits<Real>::infinity());
  }

  static const std::byte* first_row(const Work& work, const HeadArray& array, const Extent& keys) {
    const Sequence& sequence = work.tile.sequence;
    return array.at(sequence.index, work.tile.key_head, sequence.keys.begin + keys.begin);
  }

  void prefetch_block(Work& work, const Extent& keys) const {
    work.next_k = work.next_v = {};
    if (is_paged_ || keys.size() == 0) return;
    work.next_k = pack_k_.prefetcher({first_row(work, work.call.k, keys), keys.size(), head_size_});
    work.next_v =
        pack_v_.prefetcher({first_row(work, work.call.v, keys), value_size_, keys.size()});
  }

  void pack_block(Work& work) const {
    const Call& call = work.call;
    const std::int64_t count = work.block.size();
    const std::int64_t k_bytes = head_size_ * call.k.element_bytes;
    const std::int64_t v_bytes = value_size_ * call.v.element_bytes;
    std::byte* const own_k = work.scratch + gathered_;
    std::byte* const own_v = own_k + (count * k_bytes);
    if (is_paged_) {
      call.for_each_key(work.tile.sequence, work.tile.key_head, work.block,
                        [&](std::int64_t key, const std::byte* k, const std::byte* v) {
                          const std::int64_t row = key - work.block.begin;
                          copy_(k, call.k.column, head_size_, own_k + (row * k_bytes), 1);
                          copy_(v, call.v.column, value_size_, own_v + (row * v_bytes), 1);
                        });
    }
    work.k = is_paged_ ? own_k : first_row(work, call.k, work.block);
    work.k_stride = is_paged_ ? k_bytes : call.k.row * call.k.element_bytes;
    // Rows that are far apart crowd into few sets of the caches, which many panels would feel.
    const bool is_few = std::ssize(work.tile.queries) <= 2 * kernel_.columns;
    if (!pack_k_.has_packed_lines() || key_multiple_ > 1 || (work.k_stride != k_bytes && !is_few)) {
      pack_k_.pack_rows({work.k, count, head_size_}, work.scratch + k_, k_stride_,
                        work.scratch + packing_);
      work.k = work.scratch + k_;
      work.k_stride = k_stride_;
    }
    pack_v_.pack_rows({is_paged_ ? own_v : first_row(work, call.v, work.block), value_size_, count},
                      work.scratch + v_, v_stride_, work.scratch + packing_);
    if (kernel_.unflushing == nullptr) return;
    if (may_flush(work.least_of_q, least_exponent(work.k, round_up<std::int64_t>(head_size_, 2),
                                                  count, k_stride_))) {
      work.for_scores = kernel_.unflushing;
    }
    // A weight under 2^-24 is lost beside the largest, which is 1.
    if (may_flush(exponent_of_one - 24,
                  least_exponent(work.scratch + v_, round_up<std::int64_t>(count, 2), value_size_,
                                 v_stride_))) {
      work.for_values = kernel_.unflushing;
    }
  }

  /// `strip` has all the rows of A and C, and both have room for the kernel's multiple of them.
  static void multiply(const Microkernel& kernel, Strip strip) {
    for (std::int64_t left = round_up(strip.rows, kernel.row_multiple); left > 0;
         left -= kernel.rows) {
      strip.rows = std::min(left, kernel.rows);
      kernel.multiply(strip);
      if (left <= kernel.rows) return;
      strip.a += kernel.rows * strip.a_stride;
      strip.c += kernel.rows * strip.c_stride;
    }
  }

  std::int64_t words_of(std::int64_t elements) const {
    return round_up(elements, key_multiple_) / group_of(kernel_.element);
  }

  /// The block's keys that a panel needs. It leaves their biases transposed, if there are any.
  MaskBlock keys_of(const Work& work, std::span<const Query> queries) const {
    Extent keys = band_of(queries).within(work.block);
    if (keys.size() == 0) return {keys, false};
    keys.begin -= (keys.begin - work.block.begin) % key_multiple_;
    if (load_bias_ == nullptr) return {keys, false};
    Real* const rows = reals(work, bias_rows_);
    const MaskBlock masked = load_mask_block(work.call, load_bias_, work.tile.sequence, queries,
                                             keys, key_multiple_, rows, bias_pitch_);
    if (masked.adds) {
      transpose_words(word, bytes(rows + (masked.keys.begin - keys.begin)), bias_pitch_ * word,
                      round_up(std::ssize(queries), square_side),
                      round_up(masked.keys.size(), square_side), work.scratch + biases_,
                      kernel_.columns * word);
    }
    return masked;
  }

  void add_block(Work& work, std::int64_t panel) const {
    const std::span queries = queries_of(work, panel);
    const auto [keys, adds] = keys_of(work, queries);
    if (keys.size() == 0) return;
    if (work.k == nullptr) pack_block(work);
    const std::int64_t skipped = keys.begin - work.block.begin;
    // The softmax takes whole lines. What it finds in the other lanes goes nowhere.
    const std::int64_t columns = round_up(std::ssize(queries), kernel_.column_multiple);
    const std::int64_t pitch = kernel_.columns;
    Real* const scores = reals(work, scores_);
    Real* const partials = partials_of(work, panel);
    multiply(*work.for_scores, {.rows = keys.size(),
                                .columns = columns,
                                .words = words_of(head_size_),
                                .a = work.k + (skipped * work.k_stride),
                                .a_stride = work.k_stride,
                                .b = work.scratch + q_ + (panel * q_panel_bytes_),
                                .panel_stride = 0,
                                .c = bytes(scores),
                                .c_stride = pitch * word,
                                .accumulates = false,
                                .prefetcher = &work.next_k});
    for (std::int64_t first = 0; first < columns; first += lanes) {
      const auto own = queries.subspan(first, std::min(lanes, std::ssize(queries) - first));
      const bool is_banded = !all_keep(own, keys);
      std::array<Real, lanes> begins{};
      std::array<Real, lanes> ends{};
      for (std::size_t lane = 0; (is_banded || adds) && lane < own.size(); ++lane) {
        const Extent band = own[lane].band.within(keys);
        begins[lane] = static_cast<Real>(band.begin - keys.begin);
        ends[lane] = static_cast<Real>(band.end - keys.begin);
      }
      const QueryLanes<Real> line{.scores = scores + first,
                                  .biases = adds ? reals(work, biases_) + first : nullptr,
                                  .begins = begins.data(),
                                  .ends = ends.data(),
                                  .is_banded = is_banded,
                                  .keys = keys.size(),
                                  .partials = partials + first,
                                  .value_size = value_size_,
                                  .layout = layout_,
                                  .pitch = pitch,
                                  .pair_rows = key_multiple_ > 1 ? words_of(keys.size()) : 0};
      softmax_.across_queries(&line, &work.call.arguments);
    }
    multiply(*work.for_values,
             {.rows = value_size_,
              .columns = columns,
              .words = words_of(keys.size()),
              .a = work.scratch + v_ + (skipped * element_bytes_of(kernel_.element)),
              .a_stride = v_stride_,
              .b = bytes(scores),
              .panel_stride = 0,
              .c = bytes(partials),
              .c_stride = pitch * word,
              .accumulates = true,
              .prefetcher = &work.next_v});
  }

  const Microkernel& kernel_;
  bool is_paged_;
  std::int64_t head_size_;
  std::int64_t value_size_;
  std::int64_t block_keys_;
  /// The elements that the microkernel takes at once along a product's depth.
  std::int64_t key_multiple_;
  PartialLayout layout_;
  Packer pack_q_;
  Packer pack_k_;
  Packer pack_v_;
  CopyRow copy_;
  LoadRow load_bias_;
  OnlineSoftmax<Real> softmax_;
  /// Of the packed k, and the packed transpose of v, in bytes.
  std::int64_t k_stride_;
  std::int64_t v_stride_;
  std::int64_t q_panel_bytes_;
  std::int64_t partial_panel_size_;
  std::int64_t bias_pitch_;
  /// The scratch memory, and the offsets of its parts.
  ScratchLayout scratch_;
  std::int64_t q_;
  std::int64_t partials_;
  std::int64_t k_;
  std::int64_t v_;
  std::int64_t scores_;
  std::int64_t bias_rows_;
  std::int64_t biases_;
  std::int64_t gathered_;
  std::int64_t packing_;
};

}  // namespace

std::unique_ptr<const TileKernel> flash_kernel(const AttentionProblem& problem,
                                               const Microkernel& microkernel,
                                               std::int64_t tile_rows) {
  if (problem.q.dtype == DType::f64) {
    return std::make_unique<FlashKernel<double>>(problem, microkernel, tile_rows);
  }
  return std::make_unique<FlashKernel<float>>(problem, microkernel, tile_rows);
}

}  // namespace gemmet::detail::cpu::attention
