// The plans that pool by vectors of channels.

#include <ranges>

#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/elementwise/transpose.hpp"
#include "backends/cpu/pool/candidates.hpp"
#include "backends/cpu/pool/channel_vectors.hpp"
#include "backends/cpu/pool/overflow.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

class ByVectors final : public PlanFor<PoolProblem> {
 public:
  explicit ByVectors(const PoolProblem& problem)
      : PlanFor("by_vectors"),
        pooling_(pooling_of(problem)),
        rows_{pooling_.images, pooling_.axes[0].outputs, pooling_.axes[1].outputs},
        cost_(count_of(problem.x.shape) / count_of(rows_)),
        bytes_(bytes_of(problem.x.dtype)),
        index_bytes_(bytes_of(problem.indices.dtype)),
        pool_(row_pooler(problem, problem.x.dtype)),
        guard_(problem) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    guard_.run(arguments, count_of(rows_), cost_, [&](std::int64_t begin, std::int64_t end) {
      Dims index = index_at(begin, rows_);
      for (std::int64_t row = begin; row < end; ++row, advance(index, rows_)) {
        const PoolOperands<std::int64_t>& strides = pooling_.image_strides;
        pool_(&pooling_,
              {arguments.data.x + (index[0] * strides.x * bytes_),
               arguments.data.out + (index[0] * strides.out * bytes_),
               arguments.data.indices + (index[0] * strides.indices * index_bytes_),
               arguments.data.taps + (index[0] * strides.taps)},
              index[1], index[2]);
      }
    });
  }

 private:
  Pooling pooling_;
  Dims rows_;
  std::int64_t cost_;
  std::int64_t bytes_;
  std::int64_t index_bytes_;
  PoolRow pool_;
  OverflowGuard guard_;
};

std::int64_t pixels_of(const Operand& image) {
  return count_of(part_of(image.shape, 2, image.rank()));
}

/// A small plane's rows are too short to repay a row's setup. So a block of planes is transposed to
/// channels-last, pooled, and transposed back.
class SmallPlanes final : public PlanFor<PoolProblem> {
 public:
  static constexpr std::int64_t most_pixels = 1024;

  explicit SmallPlanes(const PoolProblem& problem)
      : PlanFor("small_planes"),
        whole_(pooling_of(problem)),
        block_(whole_),
        pixels_(pixels_of(problem.x)),
        outputs_(pixels_of(problem.out)),
        bytes_(bytes_of(problem.x.dtype)),
        transpose_(tile_transposer(problem.x.dtype)),
        pool_(row_pooler(problem, intermediate_of(problem.x.dtype))),
        guard_(problem) {
    const DType intermediate = intermediate_of(problem.x.dtype);
    if (intermediate != problem.x.dtype) {
      load_ = converting_loader(problem.x);
      store_ = converting_storer(intermediate, problem.out);
    }
    block_.channels = pixel_bytes / bytes_of(intermediate);
    PoolOperands<std::int64_t> strides{.x = block_.channels, .out = block_.channels};
    for (PoolingAxis& axis : block_.axes | std::views::reverse) {
      axis.strides = strides;
      strides.x *= axis.size;
      strides.out *= axis.outputs;
    }
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t width = block_.channels;
    const std::int64_t blocks = divide_up(whole_.channels, width);
    guard_.run(
        arguments, whole_.images * blocks, pixels_ * width,
        [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t block = begin; block < end; ++block) {
            const std::int64_t channel = block % blocks * width;
            const auto start = [&](std::byte* first, std::int64_t image_stride,
                                   std::int64_t channel_stride) {
              return first +
                     (((block / blocks * image_stride) + (channel * channel_stride)) * bytes_);
            };
            run_block(
                start(arguments.data.x, whole_.image_strides.x, whole_.channel_strides.x),
                std::min(width, whole_.channels - channel),
                start(arguments.data.out, whole_.image_strides.out, whole_.channel_strides.out));
          }
        });
  }

 private:
  static constexpr std::int64_t pixel_bytes = 2 * pooled_vector_bytes;

  void run_block(const std::byte* x, std::int64_t channels, std::byte* out) const {
    const std::int64_t width = block_.channels;
    alignas(64) std::array<std::byte, most_pixels * pixel_bytes> image;
    alignas(64) std::array<std::byte, most_pixels * pixel_bytes> pooled;
    // Unconverted elements pass through whichever buffer is idle.
    std::byte* const transposed = load_ != nullptr ? pooled.data() : image.data();
    if (channels < width) std::fill_n(transposed, pixels_ * width * bytes_, std::byte{});
    transpose_({x, whole_.channel_strides.x, transposed, width, channels, pixels_});
    if (load_ != nullptr) load_(transposed, 1, pixels_ * width, image.data());
    for (std::int64_t plane = 0; plane < block_.axes[0].outputs; ++plane) {
      for (std::int64_t y = 0; y < block_.axes[1].outputs; ++y) {
        pool_(&block_, {.x = image.data(), .out = pooled.data()}, plane, y);
      }
    }
    if (store_ != nullptr) store_(pooled.data(), outputs_ * width, image.data(), 1);
    transpose_({store_ != nullptr ? image.data() : pooled.data(), width, out,
                whole_.channel_strides.out, outputs_, channels});
  }

  Pooling whole_;
  Pooling block_;
  std::int64_t pixels_;
  std::int64_t outputs_;
  std::int64_t bytes_;
  Transpose transpose_;
  PoolRow pool_;
  OverflowGuard guard_;
  LoadRow load_ = nullptr;
  StoreRow store_ = nullptr;
};

bool has_a_small_window(const PoolProblem& problem) {
  std::int64_t taps = 1;
  for (const PoolingAxis& axis : pooling_of(problem).axes) {
    taps *= std::min(axis.window.taps, most_vector_taps + 1);
  }
  return taps <= most_vector_taps;
}

bool has_small_dense_planes(const Operand& image) {
  const int rank = image.rank();
  return pixels_of(image) <= SmallPlanes::most_pixels &&
         is_dense(part_of(image.shape, 2, rank), part_of(image.strides, 2, rank),
                  row_major_order(rank - 2));
}

}  // namespace

Offer pool_by_vectors(const PoolProblem& problem, const Planner& /*planner*/) {
  const Operand& x = problem.x;
  if (!has_a_small_window(problem) || (problem.indices && pixels_of(x) > int32_limit)) {
    return refusal("the window is large, or the indices are");
  }
  if (row_pooler(problem, x.dtype) == nullptr || x.stride(1) != 1 || problem.out.stride(1) != 1 ||
      x.size(1) * bytes_of(intermediate_of(x.dtype)) < pooled_vector_bytes) {
    return refusal("the channels are not vectors of floats, or it has indices and taps");
  }
  return offer<ByVectors>(problem);
}

Offer pool_small_planes(const PoolProblem& problem, const Planner& /*planner*/) {
  if (problem.finds_places() || !has_a_small_window(problem)) {
    return refusal("it has indices, taps or a large window");
  }
  if (!has_small_dense_planes(problem.x) || !has_small_dense_planes(problem.out)) {
    return refusal("the planes are not small and dense");
  }
  return offer<SmallPlanes>(problem);
}

}  // namespace gemmet::detail::cpu
