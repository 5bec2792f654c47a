// For each image and group, a convolution is the product of [pixels, taps and channels], the
// unfolded windows, with [taps and channels, filters].

#include <cstring>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/inside.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/tiles.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

Dims spatial_of(const Operand& operand) { return part_of(operand.shape, 2, operand.rank()); }

/// Whether a line of channels is contiguous, and long enough to be worth a call.
bool runs_along_channels(const Operand& image, std::int64_t channels) {
  return image.stride(1) == 1 && channels >= 8;
}

class TiledConv final : public TiledPlan {
 public:
  TiledConv(const Problem& problem, const Tiling& tiling)
      : TiledPlan(problem, tiling,
                  {.a = runs_along_channels(problem.a, problem.b.size(1)),
                   .b = false,
                   .out = runs_along_channels(problem.out, tiling.whole.columns)}),
        pixels_(spatial_of(problem.out)),
        taps_(spatial_of(problem.b)),
        channels_(problem.b.size(1)),
        filters_(tiling.whole.columns) {
    // The depth follows the image's memory: channels innermost, or taps innermost.
    const Dims tap_strides = part_of(problem.b.strides, 2, problem.b.rank());
    const Dims channel_stride{problem.b.stride(1)};
    depth_sizes_ = row_major().a ? joined(taps_, {channels_}) : joined({channels_}, taps_);
    filter_strides_ =
        row_major().a ? joined(tap_strides, channel_stride) : joined(channel_stride, tap_strides);
    if (const auto even = reshaped_strides(depth_sizes_, filter_strides_, {tiling.whole.depth})) {
      depth_sizes_ = {tiling.whole.depth};
      filter_strides_ = *even;
    }
  }

 private:
  /// Calls `visit(index, done, count)` for each piece of `range` within one innermost line of
  /// `sizes`.
  template <class Visit>
  static void for_each_run(const Range& range, const Dims& sizes, const Visit& visit) {
    const int last = sizes.size() - 1;
    Dims index = index_at(range.begin, sizes);
    for (std::int64_t done = 0; done < range.count; advance(index, sizes)) {
      const std::int64_t count = std::min(sizes[last] - index[last], range.count - done);
      visit(index, done, count);
      done += count;
      index[last] = sizes[last] - 1;
    }
  }

  void clear(std::byte* values, std::int64_t begin, std::int64_t end) const {
    std::memset(values + (begin * wide_bytes()), 0,
                static_cast<std::size_t>((end - begin) * wide_bytes()));
  }

  std::int64_t position(int axis, std::int64_t pixel, std::int64_t tap) const {
    const WindowAxis& window = problem().window.at(axis + 2);
    return (pixel * window.stride) + (tap * window.dilation) - window.before;
  }

  /// The offset in x along the first `axes` spatial dimensions, or nothing within the padding.
  std::optional<std::int64_t> spatial_offset(const Dims& pixel, const Dims& tap, int axes) const {
    std::int64_t offset = 0;
    for (int axis = 0; axis < axes; ++axis) {
      const std::int64_t at = position(axis, pixel[axis], tap[axis]);
      if (at < 0 || at >= problem().a.size(axis + 2)) return std::nullopt;
      offset += at * problem().a.stride(axis + 2);
    }
    return offset;
  }

  void unfold_by_pixel(const Arguments& arguments, const Block& block, std::int64_t origin) const {
    const Dims depth = joined(taps_, {channels_});
    parallel_for(block.rows.count, block.columns.count, [&](std::int64_t begin, std::int64_t end) {
      Dims pixel = index_at(block.rows.begin + begin, pixels_);
      for (std::int64_t row = begin; row < end; ++row, advance(pixel, pixels_)) {
        std::byte* const line = block.values + (row * block.columns.count * wide_bytes());
        for_each_run(block.columns, depth,
                     [&](const Dims& index, std::int64_t done, std::int64_t count) {
                       const auto offset = spatial_offset(pixel, index, taps_.size());
                       if (!offset) return clear(line, done, done + count);
                       widen(arguments, Slot::a, origin + *offset + index[taps_.size()], 1, count,
                             line + (done * wide_bytes()));
                     });
      }
    });
  }

  void unfold_by_tap(const Arguments& arguments, const Block& block, std::int64_t origin) const {
    const Operand& x = problem().a;
    const int last = pixels_.size() - 1;
    const std::int64_t step = problem().window.at(last + 2).stride;
    const std::int64_t tap_count = count_of(taps_);
    parallel_for(block.columns.count, block.rows.count, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t column = begin; column < end; ++column) {
        const std::int64_t depth = block.columns.begin + column;
        const Dims tap = index_at(depth % tap_count, taps_);
        const std::int64_t plane = origin + (depth / tap_count * x.stride(1));
        for_each_run(
            block.rows, pixels_, [&](const Dims& pixel, std::int64_t done, std::int64_t count) {
              std::byte* const line =
                  block.values + (((column * block.rows.count) + done) * wide_bytes());
              const auto offset = spatial_offset(pixel, tap, last);
              const std::int64_t start = position(last, pixel[last], tap[last]);
              const auto [first, stop] = Inside{start, step, count, x.size(-1)};
              if (!offset || first == stop) return clear(line, 0, count);
              clear(line, 0, first);
              widen(arguments, Slot::a, plane + *offset + ((start + (first * step)) * x.stride(-1)),
                    stop - first > 1 ? step * x.stride(-1) : 0, stop - first,
                    line + (first * wide_bytes()));
              clear(line, stop, count);
            });
      }
    });
  }

  std::int64_t image_of(const Block& block) const { return block.matrix / problem().window.groups; }
  std::int64_t group_of(const Block& block) const { return block.matrix % problem().window.groups; }

  void pack_a(const Arguments& arguments, const Block& block) const override {
    const std::int64_t origin =
        offset_of({image_of(block), group_of(block) * channels_}, problem().a.strides);
    if (row_major().a) return unfold_by_pixel(arguments, block, origin);
    unfold_by_tap(arguments, block, origin);
  }

  void pack_b(const Arguments& arguments, const Block& block) const override {
    const std::int64_t first_filter = (group_of(block) * filters_) + block.columns.begin;
    parallel_for(block.columns.count, block.rows.count, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t column = begin; column < end; ++column) {
        const std::int64_t origin = (first_filter + column) * problem().b.stride(0);
        for_each_run(block.rows, depth_sizes_,
                     [&](const Dims& index, std::int64_t done, std::int64_t count) {
                       widen(arguments, Slot::b, origin + offset_of(index, filter_strides_),
                             filter_strides_[depth_sizes_.size() - 1], count,
                             block.values + (((column * block.rows.count) + done) * wide_bytes()));
                     });
      }
    });
  }

  void store(const Arguments& arguments, const Block& block) const override {
    const std::int64_t first_filter = (group_of(block) * filters_) + block.columns.begin;
    const auto finish = [&](std::int64_t filter, const Dims& pixel, int dim, std::int64_t count,
                            std::int64_t position) {
      const Dims index = joined({image_of(block), first_filter + filter}, pixel);
      epilogue().finish(arguments, block.values + (position * wide_bytes()),
                        output_line(problem(), index, dim, count));
    };
    const std::int64_t rows = block.rows.count;
    const std::int64_t columns = block.columns.count;
    if (row_major().out) {
      parallel_for(rows, columns, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t row = begin; row < end; ++row) {
          finish(0, index_at(block.rows.begin + row, pixels_), 1, columns, row * columns);
        }
      });
      return;
    }
    parallel_for(columns, rows, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t column = begin; column < end; ++column) {
        for_each_run(block.rows, pixels_,
                     [&](const Dims& pixel, std::int64_t done, std::int64_t count) {
                       finish(column, pixel, -1, count, (column * rows) + done);
                     });
      }
    });
  }

  Dims pixels_;
  Dims taps_;
  std::int64_t channels_;
  std::int64_t filters_;
  /// The depth as the filter's dimensions, merged into one where its strides allow.
  Dims depth_sizes_;
  Dims filter_strides_;
};

}  // namespace

Offer tiled_conv(const Problem& problem, const Planner& /*planner*/) {
  const std::int64_t groups = problem.window.groups;
  const auto tiling =
      choose_tiling(problem, {.batch = problem.out.size(0) * groups,
                              .rows = count_of(spatial_of(problem.out)),
                              .columns = problem.b.size(0) / groups,
                              .depth = count_of(problem.b.shape) / problem.b.size(0)});
  if (!tiling) return refusal("no tile fits the workspace limit");
  return offer<TiledConv>(problem, *tiling);
}

}  // namespace gemmet::detail::cpu
