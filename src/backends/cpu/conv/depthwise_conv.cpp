// A depthwise convolution, vectorised along the channels. A band of rows of each vector's channels
// is copied to f32 with its padding, so a tile is as long at the border as inside, and its loads
// are contiguous. Converting, transposing and the activation work on the band, in the cache.

#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/depthwise_bands.hpp"
#include "backends/cpu/conv/packed_filters.hpp"
#include "backends/cpu/conv/tile_multiplier.hpp"

namespace gemmet::detail::cpu {
namespace {

class DepthwiseConv final : public PlanFor<ConvProblem> {
 public:
  DepthwiseConv(const ConvProblem& problem, int lanes, const BandLayout& layout)
      : PlanFor("depthwise", layout.bytes()),
        problem_(problem),
        lanes_(lanes),
        layout_(layout),
        x_(problem.x, lanes, band_loader(lanes, problem.x.dtype)),
        out_(problem.out, lanes, band_storer(lanes, problem.out.dtype)),
        multiply_(lanes, problem.axis(2), problem.axis(3)),
        load_bias_(problem.bias ? row_loader(problem.bias) : nullptr),
        activate_(problem.epilogue.has_activation() ? row_activator(DType::f32) : nullptr) {}

  std::size_t held_bytes() const override { return sizeof *this; }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    WorkStealing tasks{layout_.places, layout_.workers};
    parallel_chunks(layout_.workers, [&](std::int64_t worker) {
      float* const buffers = layout_.buffers_of(worker, arguments.workspace);
      tasks.work(worker, [&](std::int64_t task) {
        run_band(arguments, buffers, layout_.place_at(problem_, task));
      });
    });
  }

 private:
  void run_band(const Arguments& arguments, float* buffers, const BandPlace& place) const {
    auto* const staged = reinterpret_cast<std::byte*>(buffers + layout_.staged);
    const LoadedRows source = x_.load_windows(problem_, layout_, arguments.data.x, place, buffers);
    const std::int64_t vectors = divide_up(place.channels, lanes_);
    alignas(64) std::array<float, 16 * most_vectors> bias{};
    if (load_bias_ != nullptr) {
      const Operand& given = problem_.bias;
      load_bias_(arguments.data.bias + (place.channel * given.stride(1) * bytes_of(given.dtype)),
                 given.stride(1), place.channels, reinterpret_cast<std::byte*>(bias.data()));
    }
    const std::int64_t taps = problem_.w.size(2) * problem_.w.size(3);
    const std::int64_t columns = problem_.out.size(3);
    const auto* const filters = reinterpret_cast<const float*>(arguments.data.w);
    for (std::int64_t vector = 0; vector < vectors; ++vector) {
      const std::int64_t channel = vector * lanes_;
      float* const band = buffers + (vector * layout_.step);
      float* const sums = band + layout_.out;
      multiply_({band, layout_.x_pitch, source.count, source.top,
                 filters + ((place.channel + channel) * taps), bias.data() + channel, sums,
                 place.rows, columns});
      if (activate_ != nullptr) {
        auto* const values = reinterpret_cast<std::byte*>(sums);
        activate_(problem_.epilogue.activation, values, place.rows * columns * lanes_, values);
      }
    }
    out_.store(arguments.data.out, place,
               {buffers + layout_.out, columns * lanes_, vectors, layout_.step}, staged);
  }

  ConvProblem problem_;
  std::int64_t lanes_;
  BandLayout layout_;
  BandedImage x_;
  BandedImage out_;
  BandMultiplier multiply_;
  /// These two are null if there is nothing to do.
  LoadRow load_bias_;
  ActivateRow activate_;
};

}  // namespace

Offer depthwise_conv(const ConvProblem& problem, const Planner& planner) {
  const int lanes = lanes_for(problem, planner);
  if (lanes == 0) return refusal(no_microkernel);
  if (product_for(problem, lanes) != Product::depthwise) return refusal("it is not depthwise");
  if (problem.residual || problem.epilogue.has_scalars()) {
    return refusal("it has a residual, an alpha or a beta");
  }
  if (const char* lack = what_bands_lack(problem)) return refusal(lack);
  Recipe recipe{problem, planner};
  Refs<ConvProblem> operands = recipe.operands();
  operands.w = PackedFilters{problem, Product::depthwise, lanes}.pack(
      recipe, operands.w, Microkernels{lanes, Product::depthwise});
  recipe.step<ConvProblem>(
      std::make_shared<DepthwiseConv>(problem, lanes, BandLayout{problem, lanes}), operands);
  return recipe.finish("depthwise");
}

}  // namespace gemmet::detail::cpu
