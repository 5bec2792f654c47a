// FlashAttention's backward pass on the GEMM's microkernels. A panel's columns are queries, so none
// of the five products needs the scores transposed:
//
//   S^T = K Q^T    dP^T = V dO^T    dV += P^T dO    dK += G^T Q    dQ^T += K^T G^T
//
// A chunk of keys and its dk and dv stay in L2 while the panels pass, and a block of scores in L1.

#include "backends/cpu/attention/backward/flash_kernel.hpp"

#include <cmath>
#include <cstring>

#include "backends/cpu/attention/backward/flash_tiles.hpp"
#include "backends/cpu/attention/backward/score_gradients.hpp"
#include "backends/cpu/attention/mask.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

template <class Real>
class FlashBackward final : public BackwardKernel {
 public:
  FlashBackward(const AttentionBackwardProblem& problem, const Microkernel& kernel)
      : tiles_(problem, kernel),
        kernel_(kernel),
        group_(problem.forward().group()),
        load_bias_(bias_loader(problem.forward())) {}

  std::int64_t chunk_keys() const override { return tiles_.chunk_keys; }
  std::int64_t scratch_bytes(std::int64_t queries) const override {
    return tiles_.dq_sums +
           (tiles_.problem.dq ? group_ * round_up(queries, tiles_.width) * tiles_.head.padded * word
                              : 0);
  }

  bool run(const Call& call, const AttentionBackwardArguments& arguments, const BackwardTask& task,
           std::byte* scratch) const override {
    Work work{call,
              arguments,
              task,
              scratch,
              {tiles_.problem.dout, arguments.data.dout},
              task.makes_dq && tiles_.problem.dq,
              task.makes_dk_and_dv && tiles_.problem.dk,
              task.makes_dk_and_dv && tiles_.problem.dv};
    if (work.makes_dq) {
      std::memset(scratch + tiles_.dq_sums, 0, scratch_bytes(task.queries.size()) - tiles_.dq_sums);
    }
    for (work.chunk = {0, task.keys.begin}; work.chunk.end < task.keys.end;) {
      work.chunk = {work.chunk.end, std::min(task.keys.end, work.chunk.end + tiles_.chunk_keys)};
      work.has_chunk = false;
      for (const Side* const side : {&tiles_.head, &tiles_.value}) {
        if (!task.makes_dk_and_dv) continue;
        std::memset(scratch + side->sums, 0, work.chunk.size() * side->pitch * word);
      }
      for_each_panel(work, [&](const Panel& panel) { add_panel(work, panel); });
      if (work.makes_dk) {
        tiles_.store_keys(work, tiles_.head, {tiles_.problem.dk, arguments.data.dk},
                          arguments.scale);
      }
      if (work.makes_dv) {
        tiles_.store_keys(work, tiles_.value, {tiles_.problem.dv, arguments.data.dv}, 1);
      }
    }
    if (work.makes_dq) {
      for_each_panel(work, [&](const Panel& panel) { tiles_.store_dq(work, panel); });
    }
    return work.result_check == 0;
  }

 private:
  using Tiles = BackwardTiles<Real>;
  using Side = Tiles::Side;
  using Work = Tiles::Work;
  using Panel = Tiles::Panel;
  static constexpr std::int64_t word = Tiles::word;
  static constexpr std::int64_t lanes = Tiles::lanes;

  template <class Visit>
  void for_each_panel(const Work& work, const Visit& visit) const {
    const Extent& rows = work.task.queries;
    std::int64_t sums = tiles_.dq_sums;
    for (std::int64_t member = 0; member < group_; ++member) {
      for (std::int64_t row = rows.begin; row < rows.end; row += tiles_.width) {
        visit({(work.task.key_head * group_) + member, Extent{row, row + tiles_.width}.within(rows),
               work.scratch + sums});
        if (work.makes_dq) sums += tiles_.head.padded * tiles_.width * word;
      }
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
    for (std::int64_t first = band.begin; first < band.end; first += Tiles::block_keys) {
      const Extent all = Extent{first, first + Tiles::block_keys}.within(band);
      MaskBlock block{all, false};
      if (load_bias_ != nullptr) {
        block = load_mask_block<Real>(work.call, load_bias_, sequence, queries, all, 1,
                                      work.reals(tiles_.bias_rows), Tiles::bias_pitch);
      }
      if (block.keys.size() > 0) {
        transpose_biases(work, panel, first, block);
        if (!work.has_chunk) tiles_.pack_chunk(work);
        if (!std::exchange(has_panel, true)) tiles_.pack_panel(work, panel);
        add_block(work, panel, block);
      }
      if (tiles_.problem.dmask && work.task.makes_dq) {
        tiles_.store_dmask(work, panel, all, block.keys);
      }
    }
  }

  /// The mask's rows were loaded from the key `first` on. dmask needs biases even if all are 0.
  void transpose_biases(const Work& work, const Panel& panel, std::int64_t first,
                        MaskBlock& block) const {
    if (block.adds) {
      transpose_words(word, work.scratch + tiles_.bias_rows + ((block.keys.begin - first) * word),
                      Tiles::bias_pitch * word, round_up(panel.rows.size(), square_side),
                      round_up(block.keys.size(), square_side), work.scratch + tiles_.biases,
                      tiles_.width * word);
    } else if (tiles_.problem.dmask) {
      std::fill_n(work.reals(tiles_.biases), block.keys.size() * tiles_.width, Real{0});
      block.adds = true;
    }
  }

  void add_block(const Work& work, const Panel& panel, const MaskBlock& block) const {
    const std::int64_t keys = block.keys.size();
    const std::int64_t count = panel.rows.size();
    const std::int64_t skipped = block.keys.begin - work.chunk.begin;
    std::byte* const scratch = work.scratch;
    const std::int64_t stride = tiles_.width * word;
    Prefetcher none;
    const auto dots = [&](const Side& side, std::int64_t to) {
      multiply({keys, round_up(count, lanes), side.size,
                scratch + side.key_rows + (skipped * side.pitch * word), side.pitch * word,
                scratch + side.query_columns, 0, scratch + to, stride, false, &none});
    };
    dots(tiles_.head, tiles_.weights);
    dots(tiles_.value, tiles_.gradients);
    differentiate(work, count, block);

    const auto add_to_keys = [&](const Side& side, std::int64_t from) {
      const Strip strip{keys,
                        side.size,
                        count,
                        scratch + from,
                        stride,
                        scratch + side.query_rows,
                        tiles_.width * stride,
                        scratch + side.sums + (skipped * side.pitch * word),
                        side.pitch * word,
                        true,
                        &none};
      work.query_check == 0 ? multiply(strip) : multiply_kept(strip, true);
    };
    if (work.makes_dv) add_to_keys(tiles_.value, tiles_.weights);
    if (work.makes_dk) add_to_keys(tiles_.head, tiles_.gradients);
    if (!work.makes_dq) return;
    const Strip strip{tiles_.head.size,
                      count,
                      keys,
                      scratch + tiles_.k_columns + (skipped * word),
                      tiles_.k_columns_pitch * word,
                      scratch + tiles_.gradients,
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
      const GradientLanes<Real> line{
          .weights = work.reals(tiles_.weights) + first,
          .gradients = work.reals(tiles_.gradients) + first,
          .biases = block.adds ? work.reals(tiles_.biases) + first : nullptr,
          .begins = begins.data(),
          .ends = ends.data(),
          .logsumexps = &work.logsumexps[first],
          .deltas = &work.deltas[first],
          .row_scales = &work.row_scales[first],
          .keys = block.keys.size(),
          .pitch = tiles_.width};
      score_gradients_(&line, &work.arguments);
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
            reinterpret_cast<const Real*>(strip.b + (column / tiles_.width * strip.panel_stride)) +
            (column % tiles_.width);
        Real sum = 0;
        for (std::int64_t k = 0; k < strip.words; ++k) {
          const Real pair = a_has_pairs ? a[k] : b[k * tiles_.width];
          if (pair != 0 || !std::signbit(pair)) sum += a[k] * b[k * tiles_.width];
        }
        c[column] += sum;
      }
    }
  }

  Tiles tiles_;
  const Microkernel& kernel_;
  std::int64_t group_;
  LoadRow load_bias_;
  ScoreGradients<Real> score_gradients_ = score_gradients<Real>();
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
