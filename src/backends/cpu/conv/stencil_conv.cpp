// A convolution on channels-first images whose groups are too narrow to repay im2col. A band of a
// group's rows is copied once, with its padding, and each tap is then a shifted load from it. At a
// stride of 2, a row's even and odd columns are copied apart.

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/row_packer.hpp"
#include "backends/cpu/conv/staging.hpp"
#include "backends/cpu/conv/tile_multiplier.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// A filter's column slides down the rows, if they are as far apart as its taps.
std::int64_t sliding_taps_of(const ConvProblem& problem) {
  const WindowAxis& down = problem.window.at(2);
  const std::int64_t taps = problem.w.size(2);
  return down.stride == down.dilation && Microkernels::can_slide(taps) ? taps : 0;
}

/// The layout of a worker's copy: [channels, rows, phases, columns].
struct Band {
  Band(const ConvProblem& problem, std::int64_t lanes)
      : phases(problem.window.at(3).stride),
        phase_pitch(round_up(problem.out.size(3) + ((problem.axis(3).span() - 1) / phases), lanes)),
        row_pitch(phases * phase_pitch),
        workers(workers_for(problem)) {
    constexpr std::int64_t cached_floats = 6 << 10;
    const std::int64_t stride = problem.window.at(2).stride;
    const std::int64_t fitting = cached_floats / problem.w.size(1) / row_pitch / stride;
    outputs = std::max<std::int64_t>(fitting - (fitting % tile_rows), std::int64_t{2} * tile_rows);
    outputs = std::min(outputs, problem.out.size(2));
    channel_pitch = problem.axis(2).span(outputs) * row_pitch;
    floats = round_up<std::int64_t>(channel_pitch * problem.w.size(1), 16);
  }

  std::int64_t phases;
  std::int64_t phase_pitch;
  std::int64_t row_pitch;
  std::int64_t workers;
  /// The rows of out that it serves.
  std::int64_t outputs;
  std::int64_t channel_pitch;
  std::int64_t floats;
};

class StencilConv final : public PlanFor<ConvProblem> {
 public:
  StencilConv(const ConvProblem& problem, int lanes, const Band& band)
      : PlanFor("stencil", static_cast<std::size_t>(band.workers * band.floats) * sizeof(float)),
        problem_(problem),
        band_(band),
        multiplier_(problem, {lanes, Product::stencil, sliding_taps_of(problem)},
                    TileAxes::pixels_by_pixels,
                    {.out = problem.out.stride(3), .residual = problem.residual.stride(3)}),
        packer_(lanes, band.phases) {
    const WindowAxis& down = problem.window.at(2);
    const WindowAxis& across = problem.window.at(3);
    for (std::int64_t at = 0; at < band.row_pitch; at += lanes) {
      const std::int64_t start =
          (at % band.phase_pitch * band.phases) + (at / band.phase_pitch) - across.before;
      const LaneMask mask = packer_.mask(0, lanes, start, problem.x.size(3));
      pieces_.push_back({mask == 0 ? 0 : start, static_cast<std::int32_t>(at), mask, false});
    }
    const Dims by_columns{problem.w.size(1), problem.w.size(3), problem.w.size(2)};
    for (std::int64_t number = 0; number < count_of(by_columns); ++number) {
      const Dims tap = index_at(number, by_columns);
      const std::int64_t shift = tap[1] * across.dilation;
      runs_.push_back({(tap[0] * band.channel_pitch) + (tap[2] * down.dilation * band.row_pitch) +
                           (shift % band.phases * band.phase_pitch) + (shift / band.phases),
                       (((tap[0] * by_columns[2]) + tap[2]) * by_columns[1]) + tap[1]});
    }
    for (int row = 0; row < tile_rows; ++row) {
      band_rows_[row] = row * down.stride * band.row_pitch;
      out_rows_[row] = row * problem.out.stride(2);
      residual_rows_[row] = row * problem.residual.stride(2);
    }
  }

  std::size_t held_bytes() const override {
    return Plan::held_bytes() + (runs_.size() * sizeof(TapRun)) + (pieces_.size() * sizeof(Piece));
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const EpilogueParams params{arguments};
    const Dims sizes{problem_.x.size(0), problem_.groups,
                     divide_up(problem_.out.size(2), band_.outputs)};
    parallel_chunks(band_.workers, [&](std::int64_t worker) {
      float* const copy = reinterpret_cast<float*>(arguments.workspace) + (worker * band_.floats);
      const std::int64_t begin = count_of(sizes) * worker / band_.workers;
      const std::int64_t end = count_of(sizes) * (worker + 1) / band_.workers;
      Dims index = index_at(begin, sizes);
      for (std::int64_t number = begin; number < end; ++number, advance(index, sizes)) {
        const std::int64_t row = index[2] * band_.outputs;
        const Task task{index[0], index[1], row,
                        std::min(band_.outputs, problem_.out.size(2) - row), copy};
        copy_band(arguments, task);
        multiply(arguments, params, task);
      }
    });
  }

 private:
  struct Task {
    std::int64_t image;
    std::int64_t group;
    std::int64_t first_row;
    std::int64_t rows;
    float* copy;
  };

  void copy_band(const Arguments& arguments, const Task& task) const {
    const Operand& x = problem_.x;
    const WindowAxis& down = problem_.window.at(2);
    const std::int64_t top = (task.first_row * down.stride) - down.before;
    const std::int64_t rows = problem_.axis(2).span(task.rows);
    const auto [begin, end] = InBounds{top, 1, rows, x.size(2)};
    const std::int64_t channels = problem_.w.size(1);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      float* const copy = task.copy + (channel * band_.channel_pitch);
      std::fill(copy, copy + (begin * band_.row_pitch), 0.0F);
      std::fill(copy + (end * band_.row_pitch), copy + (rows * band_.row_pitch), 0.0F);
      if (begin == end) continue;
      const std::int64_t offset = (task.image * x.stride(0)) +
                                  (((task.group * channels) + channel) * x.stride(1)) +
                                  ((top + begin) * x.stride(2));
      packer_.pack(pieces_, reinterpret_cast<const float*>(arguments.data.x) + offset,
                   copy + (begin * band_.row_pitch), {end - begin, x.stride(2), band_.row_pitch});
    }
  }

  void multiply(const Arguments& arguments, const EpilogueParams& params, const Task& task) const {
    const std::int64_t filters = problem_.w.size(0) / problem_.groups;
    const std::int64_t width = problem_.out.size(3);
    MicroTile tile;
    tile.a_rows = band_rows_.data();
    tile.runs = runs_;
    tile.sliding_taps = problem_.w.size(2);
    for (std::int64_t filter = task.group * filters; filter < (task.group + 1) * filters;
         ++filter) {
      tile.b = reinterpret_cast<const float*>(arguments.data.w) + (filter * std::ssize(runs_));
      for (std::int64_t row = 0; row < task.rows;) {
        const std::int64_t rows = next_tile_rows(task.rows - row);
        for (std::int64_t column = 0; column < width; column += strip_capacity) {
          const auto offset = [&](const Operand& image) {
            return (task.image * image.stride(0)) + (filter * image.stride(1)) +
                   ((task.first_row + row) * image.stride(2)) + (column * image.stride(3));
          };
          tile.a = task.copy + (row * band_rows_[1]) + column;
          multiplier_.run(params, tile,
                          {rows, std::min(strip_capacity, width - column), filter, out_rows_.data(),
                           offset(problem_.out), residual_rows_.data(), offset(problem_.residual)});
        }
        row += rows;
      }
    }
  }

  ConvProblem problem_;
  Band band_;
  TileMultiplier multiplier_;
  RowPacker packer_;
  /// Of one row of the band.
  std::vector<Piece> pieces_;
  std::vector<TapRun> runs_;
  std::array<std::int64_t, tile_rows> band_rows_{};
  std::array<std::int64_t, tile_rows> out_rows_{};
  std::array<std::int64_t, tile_rows> residual_rows_{};
};

}  // namespace

Offer stencil_conv(const ConvProblem& problem, const Planner& planner) {
  const int lanes = lanes_for(problem, planner);
  if (lanes == 0) return refusal(no_microkernel);
  if (problem.x.rank() != 4 || problem.window.at(2).stride > 2 || problem.window.at(3).stride > 2) {
    return refusal("it has three spatial dimensions, or a stride over 2");
  }
  // A band has rows of every channel of its group.
  const std::int64_t most_taps = problem.w.size(1) <= 8 ? 4096 : 1024;
  if (count_of(part_of(problem.w.shape, 1, 4)) > most_taps || problem.out.size(3) > 1 << 20 ||
      std::max(problem.axis(2).span(), problem.axis(3).span()) > 1024) {
    return refusal("the filters or the rows are too long");
  }
  return offer_planar(problem, planner, [&](const ConvProblem& staged) {
    return std::make_shared<StencilConv>(staged, lanes, Band{problem, lanes});
  });
}

}  // namespace gemmet::detail::cpu
