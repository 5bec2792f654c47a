// For each image and group, a convolution is a GEMM: m counts output pixels, n filters, and k taps
// and channels. Each tile of A is gathered from the image (im2col) as it is needed.

#include <cstring>

#include "backends/cpu/common/in_bounds.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/tiled_gemm.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

Dims spatial_of(const Operand& operand) { return part_of(operand.shape, 2, operand.rank()); }

/// Whether the channels are contiguous, and long enough to be worth a call.
bool runs_along_channels(const Operand& image, std::int64_t channels) {
  return image.stride(1) == 1 && channels >= 8;
}

class TiledConv final : public TiledGemm<ConvProblem> {
 public:
  TiledConv(const ConvProblem& problem, const Tiling& tiling)
      : TiledGemm(problem, tiling,
                  {.a = runs_along_channels(problem.x, problem.w.size(1)),
                   .b = false,
                   .out = runs_along_channels(problem.out, tiling.whole.n)}),
        pixels_(spatial_of(problem.out)),
        taps_(spatial_of(problem.w)),
        channels_(problem.w.size(1)),
        filters_(tiling.whole.n) {
    // k follows the image's memory: channels innermost, or taps innermost.
    const Dims tap_strides = part_of(problem.w.strides, 2, problem.w.rank());
    const Dims channel_stride{problem.w.stride(1)};
    k_sizes_ = row_major().a ? joined(taps_, {channels_}) : joined({channels_}, taps_);
    filter_strides_ =
        row_major().a ? joined(tap_strides, channel_stride) : joined(channel_stride, tap_strides);
    if (const auto even = reshaped_strides(k_sizes_, filter_strides_, {tiling.whole.k})) {
      k_sizes_ = {tiling.whole.k};
      filter_strides_ = *even;
    }
  }

 private:
  /// Calls `visit(index, done, count)` for each segment of `range` within one innermost row of
  /// `sizes`.
  template <class Visit>
  static void for_each_segment(const Range& range, const Dims& sizes, const Visit& visit) {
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
    std::memset(values + (begin * accumulator_bytes()), 0,
                static_cast<std::size_t>((end - begin) * accumulator_bytes()));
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
      if (at < 0 || at >= problem().x.size(axis + 2)) return std::nullopt;
      offset += at * problem().x.stride(axis + 2);
    }
    return offset;
  }

  void im2col_by_pixel(const std::byte* image, const Block& block, std::int64_t origin) const {
    const Dims k_sizes = joined(taps_, {channels_});
    parallel_for(block.rows.count, block.columns.count, [&](std::int64_t begin, std::int64_t end) {
      Dims pixel = index_at(block.rows.begin + begin, pixels_);
      for (std::int64_t row = begin; row < end; ++row, advance(pixel, pixels_)) {
        std::byte* const packed = block.values + (row * block.columns.count * accumulator_bytes());
        for_each_segment(block.columns, k_sizes,
                         [&](const Dims& index, std::int64_t done, std::int64_t count) {
                           const auto offset = spatial_offset(pixel, index, taps_.size());
                           if (!offset) return clear(packed, done, done + count);
                           stages().load_a(image, origin + *offset + index[taps_.size()], 1, count,
                                           packed + (done * accumulator_bytes()));
                         });
      }
    });
  }

  void im2col_by_tap(const std::byte* image, const Block& block, std::int64_t origin) const {
    const Operand& x = problem().x;
    const int last = pixels_.size() - 1;
    const std::int64_t step = problem().window.at(last + 2).stride;
    const std::int64_t tap_count = count_of(taps_);
    parallel_for(block.columns.count, block.rows.count, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t column = begin; column < end; ++column) {
        const std::int64_t k = block.columns.begin + column;
        const Dims tap = index_at(k % tap_count, taps_);
        const std::int64_t plane = origin + (k / tap_count * x.stride(1));
        for_each_segment(
            block.rows, pixels_, [&](const Dims& pixel, std::int64_t done, std::int64_t count) {
              std::byte* const packed =
                  block.values + (((column * block.rows.count) + done) * accumulator_bytes());
              const auto offset = spatial_offset(pixel, tap, last);
              const std::int64_t start = position(last, pixel[last], tap[last]);
              const auto [first, stop] = InBounds{start, step, count, x.size(-1)};
              if (!offset || first == stop) return clear(packed, 0, count);
              clear(packed, 0, first);
              stages().load_a(image, plane + *offset + ((start + (first * step)) * x.stride(-1)),
                              stop - first > 1 ? step * x.stride(-1) : 0, stop - first,
                              packed + (first * accumulator_bytes()));
              clear(packed, stop, count);
            });
      }
    });
  }

  std::int64_t image_of(const Block& block) const { return block.matrix / problem().groups; }
  std::int64_t group_of(const Block& block) const { return block.matrix % problem().groups; }

  void pack_a(const std::byte* image, const Block& block) const override {
    const std::int64_t origin =
        offset_of({image_of(block), group_of(block) * channels_}, problem().x.strides);
    if (row_major().a) return im2col_by_pixel(image, block, origin);
    im2col_by_tap(image, block, origin);
  }

  void pack_b(const std::byte* filters, const Block& block) const override {
    const std::int64_t first_filter = (group_of(block) * filters_) + block.columns.begin;
    parallel_for(block.columns.count, block.rows.count, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t column = begin; column < end; ++column) {
        const std::int64_t origin = (first_filter + column) * problem().w.stride(0);
        for_each_segment(
            block.rows, k_sizes_, [&](const Dims& index, std::int64_t done, std::int64_t count) {
              stages().load_b(
                  filters, origin + offset_of(index, filter_strides_),
                  filter_strides_[k_sizes_.size() - 1], count,
                  block.values + (((column * block.rows.count) + done) * accumulator_bytes()));
            });
      }
    });
  }

  void store(const EpilogueParams& params, const Block& block) const override {
    const RowEpilogue& epilogue = stages().epilogue;
    const std::int64_t first_filter = (group_of(block) * filters_) + block.columns.begin;
    const auto finish = [&](std::int64_t filter, const Dims& pixel, int dim, std::int64_t count,
                            std::int64_t position) {
      const Dims index = joined({image_of(block), first_filter + filter}, pixel);
      epilogue.apply(params, block.values + (position * accumulator_bytes()),
                     epilogue.row_at(index, dim, count));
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
        for_each_segment(block.rows, pixels_,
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
  /// k as the filter's dimensions, merged into one where its strides allow.
  Dims k_sizes_;
  Dims filter_strides_;
};

}  // namespace

Offer tiled_conv(const ConvProblem& problem, const Planner& /*planner*/) {
  const std::int64_t groups = problem.groups;
  const GemmShape shape{.batch = problem.out.size(0) * groups,
                        .m = count_of(spatial_of(problem.out)),
                        .n = problem.w.size(0) / groups,
                        .k = count_of(problem.w.shape) / problem.w.size(0)};
  const auto tiling = choose_tiling(shape, accumulator_dtype(problem), problem.workspace_limit);
  if (!tiling) return refusal("no tile fits the workspace limit");
  return offer<TiledConv>(problem, *tiling);
}

}  // namespace gemmet::detail::cpu
