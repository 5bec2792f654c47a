// FlashAttention's backward pass on the GEMM's microkernels. A panel's columns are queries, so none
// of the five products needs the scores transposed:
//
//   S^T = K Q^T    dP^T = V dO^T    dV += P^T dO    dK += G^T Q    dQ^T += K^T G^T
//
// A chunk of keys and its dk and dv stay in L2 while the panels pass, and a block of scores in L1.

#include "backends/cpu/attention/backward/flash_kernel.hpp"

#include <cmath>
#include <cstring>

#include "backends/cpu/attention/backward/score_gradients.hpp"
#include "backends/cpu/attention/mask.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/gemm/packer.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

constexpr std::int64_t block_keys = 96;
constexpr std::int64_t most_columns = 64;

template <class Real>
GEMMET_INLINE void dot_rows(const Real* x, const Real* y, std::int64_t count, Real* dot) {
  Real sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::int64_t i = 0; i < count; ++i) sum += x[i] * y[i];
  *dot = sum;
}

/// Leaves `*check` 0 unless some element is not finite.
template <class Real>
GEMMET_INLINE void check_rows(const Real* first, std::int64_t rows, std::int64_t pitch,
                              std::int64_t count, Real* check) {
  constexpr int lanes = line_lanes<Real>;
  std::array<Real, lanes> sums{};
  for (; rows > 0; --rows, first += pitch) {
    for (std::int64_t at = 0; at < count; at += lanes) {
#pragma omp simd
      for (int i = 0; i < lanes; ++i) sums[i] += first[at + i] * 0;
    }
  }
  for (const Real sum : sums) *check += sum;
}

template <class Real>
class FlashBackward final : public BackwardKernel {
 public:
  FlashBackward(const AttentionBackwardProblem& problem, const Microkernel& kernel)
      : problem_(problem),
        kernel_(kernel),
        width_(kernel.columns),
        group_(problem.forward().group()),
        head_(problem.q.size(3), problem.q, problem.k, problem.dk, kernel),
        value_(problem.v.size(3), problem.dout, problem.v, problem.dv, kernel),
        pack_k_columns_({problem.k, -1}, kernel.element),
        chunk_keys_(
            block_keys *
            std::clamp<std::int64_t>(
                l2_bytes() / 2 / block_keys / word / ((3 * head_.pitch) + (2 * value_.pitch)), 1,
                std::min<std::int64_t>(divide_up(problem.k.size(2), block_keys), 8))),
        k_columns_pitch_(in_odd_lines(chunk_keys_ * word) / word),
        load_(row_loader(problem.out)),
        load_bias_(bias_loader(problem.forward())),
        store_dq_(row_storer(problem.dq)) {
    ScratchLayout layout;
    std::int64_t packing = pack_k_columns_.scratch_bytes(head_.size, chunk_keys_);
    for (Side* const side : {&head_, &value_}) {
      side->key_rows = layout.take(chunk_keys_ * side->pitch * word);
      side->sums = layout.take(chunk_keys_ * side->pitch * word);
      side->query_columns = layout.take(side->padded * width_ * word);
      side->query_rows = layout.take(round_up(side->size, width_) * width_ * word);
      packing = std::max({packing, side->pack_keys.scratch_bytes(chunk_keys_, side->size),
                          side->pack_columns.scratch_bytes(width_, side->size),
                          side->pack_rows.scratch_bytes(side->size, width_)});
    }
    k_columns_ = layout.take(head_.padded * k_columns_pitch_ * word);
    weights_ = layout.take(block_keys * width_ * word);
    gradients_ = layout.take(block_keys * width_ * word);
    bias_rows_ = layout.take(problem.mask ? bias_pitch * width_ * word : 0);
    biases_ = layout.take(problem.mask ? block_keys * width_ * word : 0);
    packing_ = layout.take(
        std::max(packing, std::max(square_side * head_.padded, 2 * value_.padded) * word));
    dq_sums_ = layout.bytes();
  }

  std::int64_t chunk_keys() const override { return chunk_keys_; }
  std::int64_t scratch_bytes(std::int64_t queries) const override {
    return dq_sums_ + (problem_.dq ? group_ * round_up(queries, width_) * head_.padded * word : 0);
  }

  void run(const Call& call, const AttentionBackwardArguments& arguments, const BackwardTask& task,
           std::byte* scratch) const override {
    Work work{call,
              arguments,
              task,
              scratch,
              {problem_.dout, arguments.data.dout},
              task.makes_dq && problem_.dq,
              task.makes_dk_and_dv && problem_.dk,
              task.makes_dk_and_dv && problem_.dv};
    if (work.makes_dq) {
      std::memset(scratch + dq_sums_, 0, scratch_bytes(task.queries.size()) - dq_sums_);
    }
    for (work.chunk = {0, task.keys.begin}; work.chunk.end < task.keys.end;) {
      work.chunk = {work.chunk.end, std::min(task.keys.end, work.chunk.end + chunk_keys_)};
      work.has_chunk = false;
      for (const Side* const side : {&head_, &value_}) {
        if (!task.makes_dk_and_dv) continue;
        std::memset(scratch + side->sums, 0, work.chunk.size() * side->pitch * word);
      }
      for_each_panel(work, [&](const Panel& panel) { add_panel(work, panel); });
      if (work.makes_dk) store_keys(work, head_, {problem_.dk, arguments.data.dk}, arguments.scale);
      if (work.makes_dv) store_keys(work, value_, {problem_.dv, arguments.data.dv}, 1);
    }
    if (work.makes_dq) for_each_panel(work, [&](const Panel& panel) { store_dq(work, panel); });
  }

 private:
  static constexpr std::int64_t word = sizeof(Real);
  static constexpr std::int64_t lanes = line_lanes<Real>;
  static constexpr std::int64_t bias_pitch = block_keys + lanes;
  using Line = std::array<Real, most_columns>;

  /// q, k and dk, or dout, v and dv.
  struct Side {
    Side(std::int64_t its_size, const Operand& of_queries, const Operand& of_keys,
         const Operand& gradient, const Microkernel& kernel)
        : size(its_size),
          padded(round_up(size, lanes)),
          pitch(in_odd_lines(size * word) / word),
          pack_keys({of_keys, -2}, kernel.element),
          pack_columns({of_queries, -2}, kernel.element),
          pack_rows({of_queries, -1}, kernel.element),
          store(row_storer(gradient)) {}

    std::int64_t size;
    std::int64_t padded;
    /// Between the packed keys, and between their sums.
    std::int64_t pitch;
    Packer pack_keys;
    Packer pack_columns;
    Packer pack_rows;
    StoreRow store;
    /// Offsets in the scratch memory.
    std::int64_t key_rows = 0;
    std::int64_t sums = 0;
    std::int64_t query_columns = 0;
    std::int64_t query_rows = 0;
  };

  struct Work {
    const Call& call;
    const AttentionBackwardArguments& arguments;
    const BackwardTask& task;
    std::byte* scratch;
    HeadArray dout;
    bool makes_dq;
    bool makes_dk;
    bool makes_dv;
    Extent chunk{};
    bool has_chunk = false;
    /// Not 0 if the chunk's k, or the panel's q or dout, holds a number that is not finite.
    Real k_check = 0;
    Real query_check = 0;
    std::array<Query, most_columns> queries{};
    Line logsumexps{};
    Line deltas{};
    Line row_scales{};
  };

  struct Panel {
    std::int64_t head;
    Extent rows;
    /// Its transposed dq.
    std::byte* sums;
  };

  static Real* reals(const Work& work, std::int64_t offset) {
    return reinterpret_cast<Real*>(work.scratch + offset);
  }

  template <class Visit>
  void for_each_panel(const Work& work, const Visit& visit) const {
    const Extent& rows = work.task.queries;
    std::int64_t sums = dq_sums_;
    for (std::int64_t member = 0; member < group_; ++member) {
      for (std::int64_t row = rows.begin; row < rows.end; row += width_) {
        visit({(work.task.key_head * group_) + member, Extent{row, row + width_}.within(rows),
               work.scratch + sums});
        if (work.makes_dq) sums += head_.padded * width_ * word;
      }
    }
  }

  void pack_chunk(Work& work) const {
    const Sequence& sequence = work.task.sequence;
    const auto first_of = [&](const HeadArray& array) {
      return array.at(sequence.index, work.task.key_head, sequence.keys.begin + work.chunk.begin);
    };
    const std::int64_t count = work.chunk.size();
    std::byte* const packing = work.scratch + packing_;
    for (const auto& [side, array] : {std::pair{&head_, &work.call.k}, {&value_, &work.call.v}}) {
      side->pack_keys.pack_rows({first_of(*array), count, side->size},
                                work.scratch + side->key_rows, side->pitch * word, packing);
    }
    work.has_chunk = true;
    if (!work.makes_dq) return;
    pack_k_columns_.pack_rows({first_of(work.call.k), head_.size, count}, work.scratch + k_columns_,
                              k_columns_pitch_ * word, packing);
    work.k_check = 0;
    check_(reals(work, head_.key_rows), count, head_.pitch, head_.padded, &work.k_check);
  }

  void pack_panel(Work& work, const Panel& panel) const {
    const Sequence& sequence = work.task.sequence;
    const std::int64_t count = panel.rows.size();
    std::byte* const packing = work.scratch + packing_;
    work.query_check = 0;
    for (const auto& [side, array] :
         {std::pair<const Side*, const HeadArray*>{&head_, &work.call.q}, {&value_, &work.dout}}) {
      const std::byte* const first = array->at(sequence, work.queries[0]);
      side->pack_columns.pack_panels({first, count, side->size}, work.scratch + side->query_columns,
                                     width_, 0, packing);
      if (!work.task.makes_dk_and_dv) continue;
      side->pack_rows.pack_panels({first, side->size, count}, work.scratch + side->query_rows,
                                  width_, width_ * width_ * word, packing);
      check_(reals(work, side->query_columns), side->size, width_, count, &work.query_check);
    }
    const auto& data = work.arguments.data;
    const HeadArray logsumexp{problem_.logsumexp, data.logsumexp};
    const HeadArray dlogsumexp{problem_.dlogsumexp, data.dlogsumexp};
    const HeadArray row_scale{problem_.row_scale, data.row_scale};
    Real* const rows = reals(work, packing_);
    for (std::int64_t lane = 0; lane < count; ++lane) {
      const Query& query = work.queries[lane];
      const auto value_or = [&](const HeadArray& array, Real absent) {
        if (array.data == nullptr) return absent;
        return *reinterpret_cast<const Real*>(array.at(sequence, query));
      };
      load_(work.dout.at(sequence, query), work.dout.column, value_.size, packing);
      load_(work.call.out.at(sequence, query), work.call.out.column, value_.size,
            packing + (value_.padded * word));
      dot_(rows, rows + value_.padded, value_.size, &work.deltas[lane]);
      work.deltas[lane] -= value_or(dlogsumexp, 0);
      work.logsumexps[lane] = value_or(logsumexp, 0);
      work.row_scales[lane] = value_or(row_scale, 1);
    }
  }

  void add_panel(Work& work, const Panel& panel) const {
    const Sequence& sequence = work.task.sequence;
    const Extent band = work.call.band(sequence, panel.rows).within(work.chunk);
    if (band.size() == 0) return;
    const std::span queries{work.queries.data(), static_cast<std::size_t>(panel.rows.size())};
    for (std::int64_t row = panel.rows.begin; Query & query : queries) {
      query = {panel.head, row, work.call.band(sequence, {row, row + 1})};
      ++row;
    }
    bool has_panel = false;
    for (std::int64_t first = band.begin; first < band.end; first += block_keys) {
      const Extent all = Extent{first, first + block_keys}.within(band);
      MaskBlock block{all, false};
      if (load_bias_ != nullptr) {
        block = load_mask_block<Real>(work.call, load_bias_, sequence, queries, all, 1,
                                      reals(work, bias_rows_), bias_pitch);
      }
      if (block.keys.size() == 0) continue;
      if (block.adds) {
        transpose_words(word, work.scratch + bias_rows_ + ((block.keys.begin - first) * word),
                        bias_pitch * word, round_up(std::ssize(queries), square_side),
                        round_up(block.keys.size(), square_side), work.scratch + biases_,
                        width_ * word);
      } else if (problem_.dmask) {
        std::fill_n(reals(work, biases_), block.keys.size() * width_, Real{0});
        block.adds = true;
      }
      if (!work.has_chunk) pack_chunk(work);
      if (!std::exchange(has_panel, true)) pack_panel(work, panel);
      add_block(work, panel, block);
    }
  }

  void add_block(const Work& work, const Panel& panel, const MaskBlock& block) const {
    const std::int64_t keys = block.keys.size();
    const std::int64_t count = panel.rows.size();
    const std::int64_t skipped = block.keys.begin - work.chunk.begin;
    std::byte* const scratch = work.scratch;
    const std::int64_t stride = width_ * word;
    Prefetcher none;
    const auto dots = [&](const Side& side, std::int64_t to) {
      multiply({keys, round_up(count, lanes), side.size,
                scratch + side.key_rows + (skipped * side.pitch * word), side.pitch * word,
                scratch + side.query_columns, 0, scratch + to, stride, false, &none});
    };
    dots(head_, weights_);
    dots(value_, gradients_);
    differentiate(work, count, block);
    if (problem_.dmask && work.task.makes_dq) add_dmask(work, count, block.keys);

    const auto add_to_keys = [&](const Side& side, std::int64_t from) {
      const Strip strip{keys,
                        side.size,
                        count,
                        scratch + from,
                        stride,
                        scratch + side.query_rows,
                        width_ * stride,
                        scratch + side.sums + (skipped * side.pitch * word),
                        side.pitch * word,
                        true,
                        &none};
      work.query_check == 0 ? multiply(strip) : multiply_kept(strip, true);
    };
    if (work.makes_dv) add_to_keys(value_, weights_);
    if (work.makes_dk) add_to_keys(head_, gradients_);
    if (!work.makes_dq) return;
    const Strip strip{head_.size,
                      count,
                      keys,
                      scratch + k_columns_ + (skipped * word),
                      k_columns_pitch_ * word,
                      scratch + gradients_,
                      0,
                      panel.sums,
                      stride,
                      true,
                      &none};
    work.k_check == 0 ? multiply(strip) : multiply_kept(strip, false);
  }

  void differentiate(const Work& work, std::int64_t count, const MaskBlock& block) const {
    for (std::int64_t first = 0; first < count; first += lanes) {
      std::array<Real, lanes> begins{};
      std::array<Real, lanes> ends{};
      for (std::int64_t lane = 0; lane < std::min(lanes, count - first); ++lane) {
        const Extent band = work.queries[first + lane].band.within(block.keys);
        begins[lane] = static_cast<Real>(band.begin - block.keys.begin);
        ends[lane] = static_cast<Real>(band.end - block.keys.begin);
      }
      const GradientLanes<Real> line{.weights = reals(work, weights_) + first,
                                     .gradients = reals(work, gradients_) + first,
                                     .biases = block.adds ? reals(work, biases_) + first : nullptr,
                                     .begins = begins.data(),
                                     .ends = ends.data(),
                                     .logsumexps = &work.logsumexps[first],
                                     .deltas = &work.deltas[first],
                                     .row_scales = &work.row_scales[first],
                                     .keys = block.keys.size(),
                                     .pitch = width_};
      score_gradients_(&line, &work.arguments);
    }
  }

  void add_dmask(const Work& work, std::int64_t count, const Extent& keys) const {
    const HeadArray dmask{problem_.dmask, work.arguments.data.dmask};
    const Sequence& sequence = work.task.sequence;
    for (std::int64_t lane = 0; lane < count; ++lane) {
      Real* const row = reinterpret_cast<Real*>(
          dmask.at(sequence, work.queries[lane], sequence.keys.begin + keys.begin));
      const Real* const from = reals(work, biases_) + lane;
      for (std::int64_t key = 0; key < keys.size(); ++key) {
        row[key * dmask.column] += from[key * width_];
      }
    }
  }

  /// `strip` has all the rows of A and C.
  void multiply(const Strip& strip) const {
    for (std::int64_t row = 0; row < strip.rows; row += kernel_.rows) {
      Strip part = strip;
      part.rows = std::min(kernel_.rows, strip.rows - row);
      part.a += row * strip.a_stride;
      part.c += row * strip.c_stride;
      kernel_.multiply(part);
    }
  }

  /// The same sum without the pairs that are left out, whose 0 would not cancel a NaN.
  void multiply_kept(const Strip& strip, bool a_has_pairs) const {
    for (std::int64_t row = 0; row < strip.rows; ++row) {
      const auto* const a = reinterpret_cast<const Real*>(strip.a + (row * strip.a_stride));
      auto* const c = reinterpret_cast<Real*>(strip.c + (row * strip.c_stride));
      for (std::int64_t column = 0; column < strip.columns; ++column) {
        const Real* const b =
            reinterpret_cast<const Real*>(strip.b + (column / width_ * strip.panel_stride)) +
            (column % width_);
        Real sum = 0;
        for (std::int64_t k = 0; k < strip.words; ++k) {
          const Real pair = a_has_pairs ? a[k] : b[k * width_];
          if (pair != 0 || !std::signbit(pair)) sum += a[k] * b[k * width_];
        }
        c[column] += sum;
      }
    }
  }

  static void store_scaled(StoreRow store, Real* row, std::int64_t count, double scale,
                           std::byte* to, std::int64_t stride) {
    const auto factor = static_cast<Real>(scale);
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) row[i] *= factor;
    store(reinterpret_cast<const std::byte*>(row), count, to, stride);
  }

  void store_keys(const Work& work, const Side& side, const HeadArray& to, double scale) const {
    const Sequence& sequence = work.task.sequence;
    for (std::int64_t key = 0; key < work.chunk.size(); ++key) {
      const std::int64_t row = sequence.keys.begin + work.chunk.begin + key;
      store_scaled(side.store, reals(work, side.sums) + (key * side.pitch), side.size, scale,
                   to.at(sequence.index, work.task.key_head, row), to.column);
    }
  }

  void store_dq(const Work& work, const Panel& panel) const {
    const HeadArray dq{problem_.dq, work.arguments.data.dq};
    for (std::int64_t lane = 0; lane < panel.rows.size(); ++lane) {
      if (lane % square_side == 0) {
        transpose_words(word, panel.sums + (lane * word), width_ * word, head_.padded, square_side,
                        work.scratch + packing_, head_.padded * word);
      }
      store_scaled(store_dq_, reals(work, packing_) + (lane % square_side * head_.padded),
                   head_.size, work.arguments.scale,
                   dq.at(work.task.sequence.index, panel.head, panel.rows.begin + lane), dq.column);
    }
  }

  AttentionBackwardProblem problem_;
  const Microkernel& kernel_;
  /// The queries of a panel.
  std::int64_t width_;
  std::int64_t group_;
  Side head_;
  Side value_;
  Packer pack_k_columns_;
  std::int64_t chunk_keys_;
  std::int64_t k_columns_pitch_;
  LoadRow load_;
  LoadRow load_bias_;
  StoreRow store_dq_;
  ScoreGradients<Real> score_gradients_ = score_gradients<Real>();
  decltype(&dot_rows<Real>) dot_ = dispatch_avx2<dot_rows<Real>>();
  decltype(&check_rows<Real>) check_ = dispatch_avx2<check_rows<Real>>();
  /// Offsets in the scratch memory. dq's sums come last.
  std::int64_t k_columns_;
  std::int64_t weights_;
  std::int64_t gradients_;
  std::int64_t bias_rows_;
  std::int64_t biases_;
  std::int64_t packing_;
  std::int64_t dq_sums_;
};

}  // namespace

std::unique_ptr<const BackwardKernel> flash_backward_kernel(const AttentionBackwardProblem& problem,
                                                            const Microkernel& microkernel) {
  if (problem.q.dtype == DType::f64) {
    return std::make_unique<FlashBackward<double>>(problem, microkernel);
  }
  return std::make_unique<FlashBackward<float>>(problem, microkernel);
}

}  // namespace gemmet::detail::cpu::attention
