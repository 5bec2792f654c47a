#include "backends/cpu/conv/gradients/dout_block.hpp"

#include "backends/cpu/common/in_bounds.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {

DoutBlock::DoutBlock(const FilterGradientProblem& problem, float* panel, std::int64_t pitch)
    : problem_(problem), panel_(panel), pitch_(pitch), transpose_(tile_transposer(DType::f32)) {}

void DoutBlock::pack(const float* dout, std::int64_t filters, std::int64_t begin,
                     std::int64_t end) {
  const Operand& layout = problem_.dout;
  const bool is_volume = layout.rank() == 5;
  const std::int64_t width = layout.size(-1);
  const Dims lines{layout.size(0), is_volume ? layout.size(2) : 1, layout.size(-2)};
  const Dims strides{layout.stride(0), layout.stride(2), layout.stride(-2)};
  Dims line = index_at(begin / width, lines);
  std::size_t segments = 0;
  // Segments that follow one another in dout are copied as one.
  PixelRun pending{0, 0, 0};
  for (std::int64_t row = 0, first = begin % width; row < end - begin; first = 0) {
    const std::int64_t count = std::min(width - first, end - begin - row);
    segment_storage_[segments++] = {line[0], line[1], line[2], first, first + count, row};
    const std::int64_t offset = offset_of(line, strides) + (first * layout.stride(-1));
    if (offset != pending.x + (pending.count * layout.stride(-1))) {
      copy(dout + pending.x, filters, pending.row, pending.count);
      pending = {offset, row, 0};
    }
    pending.count += count;
    row += count;
    advance(line, lines);
  }
  copy(dout + pending.x, filters, pending.row, pending.count);
  segments_ = std::span{segment_storage_}.first(segments);
}

void DoutBlock::copy(const float* first, std::int64_t filters, std::int64_t row,
                     std::int64_t count) const {
  const std::int64_t filter_stride = problem_.dout.stride(1);
  const std::int64_t pixel_stride = problem_.dout.stride(-1);
  float* const rows = panel_ + (row * pitch_);
  if (pixel_stride == 1 && filter_stride != 1 && count > 0) {
    return transpose_({reinterpret_cast<const std::byte*>(first), filter_stride,
                       reinterpret_cast<std::byte*>(rows), pitch_, filters, count});
  }
  for (std::int64_t pixel = 0; pixel < count; ++pixel) {
    const float* const from = first + (pixel * pixel_stride);
    float* const to = rows + (pixel * pitch_);
    if (filter_stride == 1) {
      std::copy_n(from, filters, to);
    } else {
      for (std::int64_t at = 0; at < filters; ++at) to[at] = from[at * filter_stride];
    }
  }
}

std::span<const PixelRun> DoutBlock::runs_of(const Dims& tap) {
  const Operand& x = problem_.x;
  /// The outputs along one axis at which the tap meets x, and their offsets in x.
  struct Reached {
    InBounds outputs{0, 1, 1, 1};
    std::int64_t step = 0;
    bool has(std::int64_t output) const { return output >= outputs.begin && output < outputs.end; }
  };
  std::array<Reached, max_spatial_rank> axes;
  std::int64_t origin = 0;
  for (int dim = 2; dim < x.rank(); ++dim) {
    const WindowAxis& axis = problem_.window.at(dim);
    const std::int64_t start = (tap[dim - 2] * axis.dilation) - axis.before;
    const InBounds outputs{start, axis.stride, problem_.dout.size(dim), x.size(dim)};
    if (outputs.begin == outputs.end) return {};
    axes[dim + max_spatial_rank - x.rank()] = {outputs, axis.stride * x.stride(dim)};
    origin += start * x.stride(dim);
  }
  const auto& [planes, lines, columns] = axes;
  const std::int64_t image_stride = x.stride(0);
  PixelRun* next = runs_.data();
  for (const Segment& segment : segments_) {
    const std::int64_t begin = std::max(segment.begin, columns.outputs.begin);
    const std::int64_t count = std::min(segment.end, columns.outputs.end) - begin;
    if (count <= 0 || !planes.has(segment.plane) || !lines.has(segment.line)) continue;
    const PixelRun run{origin + (segment.image * image_stride) + (segment.plane * planes.step) +
                           (segment.line * lines.step) + (begin * columns.step),
                       segment.row + begin - segment.begin, count};
    if (next != runs_.data() && run.row == next[-1].row + next[-1].count &&
        run.x == next[-1].x + (next[-1].count * columns.step)) {
      next[-1].count += count;
    } else {
      *next++ = run;
    }
  }
  return {runs_.data(), next};
}

}  // namespace gemmet::detail::cpu
