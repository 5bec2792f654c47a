#include "backends/cpu/attention/backward/flash_tiles.hpp"

#include "backends/common/attention_weights.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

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

/// It checks the results, likewise.
template <class Real>
GEMMET_INLINE void scale_row(Real* row, std::int64_t count, Real factor, Real* check) {
  int is_spoilt = 0;
#pragma omp simd reduction(| : is_spoilt)
  for (std::int64_t i = 0; i < count; ++i) {
    row[i] *= factor;
    is_spoilt |= static_cast<int>(row[i] * 0 != 0);
  }
  if (is_spoilt != 0) *check = 1;
}

}  // namespace

template <class Real>
BackwardTiles<Real>::BackwardTiles(const AttentionBackwardProblem& its_problem,
                                   const Microkernel& kernel)
    : problem(its_problem),
      width(kernel.columns),
      head(problem.q.size(3), problem.q, problem.k, problem.dk, kernel),
      value(problem.v.size(3), problem.dout, problem.v, problem.dv, kernel),
      chunk_keys(block_keys *
                 std::clamp<std::int64_t>(
                     l2_bytes() / 2 / block_keys / word / ((3 * head.pitch) + (2 * value.pitch)), 1,
                     std::min<std::int64_t>(divide_up(problem.k.size(2), block_keys), 8))),
      k_columns_pitch(in_odd_lines(chunk_keys * word) / word),
      pack_k_columns_({problem.k, -1}, kernel.element),
      load_(row_loader(problem.out)),
      store_dq_(row_storer(problem.dq)),
      store_dmask_(row_storer(problem.dmask)),
      dot_(dispatch_avx2<dot_rows<Real>>()),
      check_(dispatch_avx2<check_rows<Real>>()),
      scale_(dispatch_avx2<scale_row<Real>>()) {
  ScratchLayout layout;
  std::int64_t most = pack_k_columns_.scratch_bytes(head.size, chunk_keys);
  for (Side* const side : {&head, &value}) {
    side->key_rows = layout.take(chunk_keys * side->pitch * word);
    side->sums = layout.take(chunk_keys * side->pitch * word);
    side->query_columns = layout.take(side->padded * width * word);
    side->query_rows = layout.take(round_up(side->size, width) * width * word);
    most = std::max({most, side->pack_keys.scratch_bytes(chunk_keys, side->size),
                     side->pack_columns.scratch_bytes(width, side->size),
                     side->pack_rows.scratch_bytes(side->size, width)});
  }
  k_columns = layout.take(head.padded * k_columns_pitch * word);
  weights = layout.take(block_keys * width * word);
  gradients = layout.take(block_keys * width * word);
  bias_rows = layout.take(problem.mask ? bias_pitch * width * word : 0);
  biases = layout.take(problem.mask ? block_keys * width * word : 0);
  packing =
      layout.take(std::max(most, std::max(square_side * head.padded, 2 * value.padded) * word));
  dq_sums = layout.bytes();
}

template <class Real>
void BackwardTiles<Real>::pack_chunk(Work& work) const {
  const Sequence& sequence = work.task.sequence;
  const auto first_of = [&](const HeadArray& array) {
    return array.at(sequence.index, work.task.key_head, sequence.keys.begin + work.chunk.begin);
  };
  const std::int64_t count = work.chunk.size();
  std::byte* const buffer = work.scratch + packing;
  for (const auto& [side, array] : {std::pair{&head, &work.call.k}, {&value, &work.call.v}}) {
    side->pack_keys.pack_rows({first_of(*array), count, side->size}, work.scratch + side->key_rows,
                              side->pitch * word, buffer);
  }
  work.has_chunk = true;
  if (!work.makes_dq) return;
  pack_k_columns_.pack_rows({first_of(work.call.k), head.size, count}, work.scratch + k_columns,
                            k_columns_pitch * word, buffer);
  work.k_check = 0;
  check_(work.reals(head.key_rows), count, head.pitch, head.padded, &work.k_check);
}

template <class Real>
void BackwardTiles<Real>::pack_panel(Work& work, const Panel& panel) const {
  const Sequence& sequence = work.task.sequence;
  const std::int64_t count = panel.rows.size();
  std::byte* const buffer = work.scratch + packing;
  work.query_check = 0;
  for (const auto& [side, array] :
       {std::pair<const Side*, const HeadArray*>{&head, &work.call.q}, {&value, &work.dout}}) {
    const std::byte* const first = array->at(sequence, work.queries[0]);
    side->pack_columns.pack_panels({first, count, side->size}, work.scratch + side->query_columns,
                                   width, 0, buffer);
    if (!work.task.makes_dk_and_dv) continue;
    side->pack_rows.pack_panels({first, side->size, count}, work.scratch + side->query_rows, width,
                                width * width * word, buffer);
    check_(work.reals(side->query_columns), side->size, width, count, &work.query_check);
  }
  const auto& data = work.arguments.data;
  const HeadArray logsumexp{problem.logsumexp, data.logsumexp};
  const HeadArray dlogsumexp{problem.dlogsumexp, data.dlogsumexp};
  const HeadArray row_scale{problem.row_scale, data.row_scale};
  Real* const rows = work.reals(packing);
  for (std::int64_t lane = 0; lane < count; ++lane) {
    const Query& query = work.queries[lane];
    const auto value_or = [&](const HeadArray& array, Real absent) {
      if (array.data == nullptr) return absent;
      return *reinterpret_cast<const Real*>(array.at(sequence, query));
    };
    load_(work.dout.at(sequence, query), work.dout.column, value.size, buffer);
    load_(work.call.out.at(sequence, query), work.call.out.column, value.size,
          buffer + (value.padded * word));
    dot_(rows, rows + value.padded, value.size, &work.deltas[lane]);
    work.deltas[lane] -= value_or(dlogsumexp, 0);
    // A survey has put its verdict in the row's scale.
    const Real saved = value_or(logsumexp, 0);
    work.logsumexps[lane] = problem.row_scale ? saved : nan_if_huge(saved);
    work.row_scales[lane] = value_or(row_scale, 1);
  }
}

template <class Real>
void BackwardTiles<Real>::store_keys(Work& work, const Side& side, const HeadArray& to,
                                     double scale) const {
  const Sequence& sequence = work.task.sequence;
  for (std::int64_t key = 0; key < work.chunk.size(); ++key) {
    Real* const row = work.reals(side.sums) + (key * side.pitch);
    scale_(row, side.size, static_cast<Real>(scale), &work.result_check);
    side.store(
        reinterpret_cast<const std::byte*>(row), side.size,
        to.at(sequence.index, work.task.key_head, sequence.keys.begin + work.chunk.begin + key),
        to.column);
  }
}

template <class Real>
void BackwardTiles<Real>::store_dq(Work& work, const Panel& panel) const {
  const HeadArray dq{problem.dq, work.arguments.data.dq};
  for (std::int64_t lane = 0; lane < panel.rows.size(); ++lane) {
    if (lane % square_side == 0) {
      transpose_words(word, panel.sums + (lane * word), width * word, head.padded, square_side,
                      work.scratch + packing, head.padded * word);
    }
    Real* const row = work.reals(packing) + (lane % square_side * head.padded);
    scale_(row, head.size, static_cast<Real>(work.arguments.scale), &work.result_check);
    store_dq_(reinterpret_cast<const std::byte*>(row), head.size,
              dq.at(work.task.sequence.index, panel.head, panel.rows.begin + lane), dq.column);
  }
}

template <class Real>
void BackwardTiles<Real>::store_dmask(Work& work, const Panel& panel, const Extent& keys,
                                      const Extent& kept) const {
  const HeadArray dmask{problem.dmask, work.arguments.data.dmask};
  const Sequence& sequence = work.task.sequence;
  std::array<Real, block_keys> row{};
  for (std::int64_t lane = 0; lane < panel.rows.size(); ++lane) {
    const Real* const from = work.reals(biases) + lane;
    for (std::int64_t key = 0; key < kept.size(); ++key) {
      row[kept.begin - keys.begin + key] = from[key * width];
    }
    scale_(row.data(), keys.size(), 1, &work.result_check);
    store_dmask_(reinterpret_cast<const std::byte*>(row.data()), keys.size(),
                 dmask.at(sequence, work.queries[lane], sequence.keys.begin + keys.begin),
                 dmask.column);
  }
}

template struct BackwardTiles<float>;
template struct BackwardTiles<double>;

}  // namespace gemmet::detail::cpu::attention
