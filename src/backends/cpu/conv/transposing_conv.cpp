#include "backends/cpu/conv/transposing_conv.hpp"

#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/conv/tile_multiplier.hpp"
#include "backends/cpu/elementwise/transpose.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

/// The first images of a batch, channels-last. A pixel takes an odd number of cache lines, so that
/// a channel's values do not share a set of the cache.
Operand copy_of(Operand batch, std::int64_t images) {
  batch.shape[0] = images;
  Dims padded = batch.shape;
  padded[1] = 16 * (divide_up<std::int64_t>(padded[1], 16) | 1);
  batch.strides = dense_strides(padded, channels_last_order(batch.rank()));
  return batch;
}

std::int64_t bytes_of_copy(const Operand& copy) { return 4 * copy.size(0) * copy.stride(0); }

class TransposingConv final : public PlanFor<ConvProblem> {
 public:
  TransposingConv(const ConvProblem& problem, const ConvProblem& share, PlanPtr convolve)
      : PlanFor(convolve->name(),
                workers_for(problem) * (bytes_of_copy(share.x) + bytes_of_copy(share.out))),
        x_(share.x),
        out_(share.out),
        shares_(problem.x.size(0) / x_.size(0)),
        workers_(workers_for(problem)),
        convolve_(std::move(convolve)),
        transpose_(tile_transposer(DType::f32)) {}

  std::size_t held_bytes() const override { return sizeof *this + convolve_->held_bytes(); }

  void run(Queue& queue, const Arguments& arguments) const override {
    WorkStealing tasks{shares_, workers_};
    parallel_chunks(workers_, [&](std::int64_t worker) {
      Arguments own = arguments;
      own.data.x = arguments.workspace + (worker * (bytes_of_copy(x_) + bytes_of_copy(out_)));
      own.data.out = own.data.x + bytes_of_copy(x_);
      tasks.work(worker, [&](std::int64_t share) {
        transpose(x_, own.data.x, arguments.data.x + (4 * share * count_of(x_.shape)), true);
        static_cast<const PlanFor&>(*convolve_).run(queue, own);
        transpose(out_, own.data.out, arguments.data.out + (4 * share * count_of(out_.shape)),
                  false);
      });
    });
  }

 private:
  void transpose(const Operand& layout, std::byte* copy, std::byte* planes, bool fills_copy) const {
    constexpr std::int64_t step = 32;
    const std::int64_t pixels = count_of(part_of(layout.shape, 2, layout.rank()));
    const std::int64_t pitch = layout.stride(0) / pixels;
    for (std::int64_t image = 0; image < layout.size(0); ++image) {
      for (std::int64_t channel = 0; channel < layout.size(1); channel += step) {
        const std::int64_t channels = std::min(step, layout.size(1) - channel);
        std::byte* const own = copy + (4 * ((image * layout.stride(0)) + channel));
        transpose_(fills_copy ? Tile{planes, pixels, own, pitch, channels, pixels}
                              : Tile{own, pitch, planes, pixels, pixels, channels});
        planes += 4 * channels * pixels;
      }
    }
  }

  Operand x_;
  Operand out_;
  std::int64_t shares_;
  std::int64_t workers_;
  PlanPtr convolve_;
  Transpose transpose_;
};

}  // namespace

std::optional<ConvProblem> transposed_share_of(const ConvProblem& problem) {
  const auto is_planar = [](const Operand& batch) {
    return batch.dtype == DType::f32 && batch.stride(1) > 1 &&
           is_dense(batch.shape, batch.strides, row_major_order(batch.rank()));
  };
  if (!is_planar(problem.x) || !is_planar(problem.out) || problem.residual ||
      problem.epilogue.beta != ScalarUse::none) {
    return std::nullopt;
  }
  constexpr std::int64_t cached_bytes = 512 << 10;
  const std::int64_t batch = problem.x.size(0);
  const std::int64_t workers = workers_for(problem);
  const std::int64_t image_bytes =
      bytes_of_copy(copy_of(problem.x, 1)) + bytes_of_copy(copy_of(problem.out, 1));
  if (image_bytes > 2 * cached_bytes || (batch % workers != 0 && batch < 4 * workers)) {
    return std::nullopt;
  }
  // Several images fill the tiles at their corners.
  std::int64_t images = std::clamp<std::int64_t>(
      std::min(cached_bytes / 2 / image_bytes, batch / (4 * workers)), 1, 16);
  while (batch % images != 0) --images;
  ConvProblem share = problem;
  share.x = copy_of(problem.x, images);
  share.out = copy_of(problem.out, images);
  return share;
}

PlanPtr transposing_conv(const ConvProblem& problem, const ConvProblem& share, PlanPtr convolve) {
  return std::make_shared<TransposingConv>(problem, share, std::move(convolve));
}

}  // namespace gemmet::detail::cpu
