#include "families/pool.hpp"

#include <gemmet/backward/pool.hpp>

#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/pool_backward.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"
#include "ops/windows.hpp"

namespace gemmet {
namespace detail {
namespace {

struct PoolSettings {
  bool is_max;
  const Dims& window;
  WindowOptions placement;
  bool ceil_mode = false;
  bool counts_padding = false;

  auto fields() const {
    const auto& [first, second, third, fourth, fifth] = *this;
    return std::tie(first, second, third, fourth, fifth);
  }
};

constexpr Dims undilated{1};

PoolSettings pool_settings(const Dims& window, const MaxPoolOptions& options) {
  return {true,
          window,
          {options.stride.empty() ? window : options.stride, options.dilation, options.padding},
          options.ceil_mode};
}

PoolSettings pool_settings(const Dims& window, const AvgPoolOptions& options) {
  return {false,
          window,
          {options.stride.empty() ? window : options.stride, undilated, options.padding},
          options.ceil_mode,
          options.count_padding};
}

struct Geometry {
  Window window;
  Dims shape;
};

bool every_window_has_input(const WindowAxis& axis, std::int64_t size, std::int64_t windows) {
  if (size == 0 || axis.before > (axis.taps - 1) * axis.dilation) return false;
  if (((windows - 1) * axis.stride) - axis.before >= size) return false;
  if (axis.dilation <= size) return true;
  // Taps may step over the image. Where the first to reach it lands repeats within `size` windows.
  std::int64_t start = -axis.before;
  for (std::int64_t left = std::min(windows, size + 1); left > 0 && start < 0; --left) {
    if (start + round_up(-start, axis.dilation) >= size) return false;
    start += axis.stride;
  }
  return true;
}

Geometry pool_geometry(const Dims& x, const PoolSettings& settings, std::string_view name = "x") {
  check_image(x, name);
  Geometry geometry{{}, {x[0], x[1]}};
  for (int dim = 2; dim < x.size(); ++dim) {
    const std::int64_t taps = per_dimension(settings.window, x, dim, 1, "window");
    WindowAxis& axis = geometry.window.at(dim) = window_axis(x, dim, taps, settings.placement);
    axis.taps = taps;
    const std::int64_t padded = axis.before + x[dim] + axis.after;
    const std::int64_t room = padded + (settings.ceil_mode ? axis.stride - 1 : 0);
    if (padded == 0 || taps - 1 > (room - 1) / axis.dilation) {
      refuse("window", "{} with dilation {} does not fit in x's padded size of {}", taps,
             axis.dilation, padded);
    }
    std::int64_t count = ((room - 1 - ((taps - 1) * axis.dilation)) / axis.stride) + 1;
    if (settings.ceil_mode && count > 1 && (count - 1) * axis.stride >= axis.before + x[dim]) {
      --count;
    }
    if (!every_window_has_input(axis, x[dim], count)) {
      refuse("padding",
             "({}, {}) round a size of {} leaves a window of {} with dilation {} and no input",
             axis.before, axis.after, x[dim], taps, axis.dilation);
    }
    geometry.shape.push_back(count);
  }
  return geometry;
}

/// The window of global pooling.
Dims whole_image(const Dims& x, std::string_view name = "x") {
  check_image(x, name);
  const Dims image = part_of(x, 2, x.size());
  if (std::ranges::min(image) == 0) refuse(name, "shape {} has empty images", to_string(x));
  return image;
}

/// Gives `[N, C]` its spatial dimensions.
void add_spatial_ones(Operand& output, const Dims& x) {
  if (!output || output.shape != part_of(x, 0, 2)) return;
  while (output.rank() < x.size()) unsqueeze(output, 2);
}

void check_indices(const Operand& indices, const Operand& x, const Operand& out) {
  if (!indices) return;
  if (indices.shape != out.shape) {
    refuse("indices", "has shape {}, but out has {}", to_string(indices.shape),
           to_string(out.shape));
  }
  if (indices.dtype == DType::i32 && count_of(out.shape) > 0 &&
      count_of(part_of(x.shape, 2, x.rank())) > int32_limit) {
    refuse("indices", "i32 cannot count the pixels of x {}", to_string(x.shape));
  }
}

void check_taps(const Operand& taps, const Window& window, const Operand& out) {
  if (!taps) return;
  if (taps.dtype != DType::u8) refuse("taps", "must be u8, not {}", to_string(taps.dtype));
  if (taps.shape != out.shape) {
    refuse("taps", "has shape {}, but out has {}", to_string(taps.shape), to_string(out.shape));
  }
  if (tap_count(window) > most_marked_taps) {
    refuse("taps", "u8 cannot count those of a window of {}: use indices",
           to_string(window.list(&WindowAxis::taps, out.rank())));
  }
}

/// A signal is an image of one column.
void make_image(Problem& problem) {
  for_each_operand(problem, [](Operand& operand) {
    if (operand.rank() == 3) unsqueeze(operand, 3);
  });
}

void reduce_pool(Request<PoolProblem>& request, const PoolSettings& settings) {
  PoolProblem& problem = request.problem;
  const Operand& x = problem.x;
  const Geometry geometry = pool_geometry(x.shape, settings);
  problem.is_max = settings.is_max;
  problem.window = geometry.window;
  problem.counts_padding = settings.counts_padding;
  const bool is_byte = x.dtype == DType::i8 || x.dtype == DType::u8;
  if (!problem.is_max || !is_byte) check_real(x, problem.name());
  check_dtype_of_out(x, problem.out);
  if (problem.out.shape != geometry.shape) {
    refuse("out", "has shape {}, but pooling x {} gives {}", to_string(problem.out.shape),
           to_string(x.shape), to_string(geometry.shape));
  }
  check_indices(problem.indices, x, problem.out);
  check_taps(problem.taps, problem.window, problem.out);
  make_image(problem);
}

void reduce_global(Request<PoolProblem>& request, const bool& is_max) {
  PoolProblem& problem = request.problem;
  const Dims image = whole_image(problem.x.shape);
  add_spatial_ones(problem.out, problem.x.shape);
  add_spatial_ones(problem.indices, problem.x.shape);
  reduce_pool(request, {is_max, image, {image, undilated, Padding{}}});
}

void reduce_backward(Request<PoolBackwardProblem>& request, const PoolSettings& settings) {
  PoolBackwardProblem& problem = request.problem;
  auto& [x, indices, taps, dout, dx] = problem.named();
  const Operand& image = x ? x : dx;
  const std::string_view name = x ? "x" : "dx";
  const Geometry geometry = pool_geometry(image.shape, settings, name);
  problem.window = geometry.window;
  problem.counts_padding = settings.counts_padding;
  check_real(image, problem.name(), name);
  check_dout(dout, geometry.shape, image.dtype);
  if (x) check_gradient(dx, "dx", x, "x");
  check_indices(indices, dx, dout);
  check_taps(taps, problem.window, dout);
  if (taps) indices = {};
  if (taps || indices) x = {};
  make_image(problem);
}

void reduce_global_backward(Request<PoolBackwardProblem>& request, const bool& is_max) {
  PoolBackwardProblem& problem = request.problem;
  const Dims& shape = is_max ? problem.x.shape : problem.dx.shape;
  const Dims image = whole_image(shape, is_max ? "x" : "dx");
  add_spatial_ones(problem.dout, shape);
  add_spatial_ones(problem.indices, shape);
  reduce_backward(request, {is_max, image, {image, undilated, Padding{}}});
}

}  // namespace
}  // namespace detail

void max_pool(Context& ctx, const ConstView& x, const Dims& window, const View& out,
              const MaxPoolOptions& options) {
  using namespace detail;
  invocation(reduce_pool,
             {&x, &out, address_or_null(options.indices), address_or_null(options.taps)},
             pool_settings(window, options))
      .run(ctx);
}

void avg_pool(Context& ctx, const ConstView& x, const Dims& window, const View& out,
              const AvgPoolOptions& options) {
  using namespace detail;
  invocation(reduce_pool, {&x, &out}, pool_settings(window, options)).run(ctx);
}

void global_max_pool(Context& ctx, const ConstView& x, const View& out,
                     const GlobalMaxPoolOptions& options) {
  using namespace detail;
  invocation(reduce_global, {&x, &out, address_or_null(options.indices)}, true).run(ctx);
}

void global_avg_pool(Context& ctx, const ConstView& x, const View& out) {
  using namespace detail;
  invocation(reduce_global, {&x, &out}, false).run(ctx);
}

void max_pool_backward(Context& ctx, const ConstView& x, const Dims& window, const ConstView& dout,
                       const View& dx, const MaxPoolOptions& options) {
  using namespace detail;
  invocation(reduce_backward,
             {&x, address_or_null(options.indices), address_or_null(options.taps), &dout, &dx},
             pool_settings(window, options))
      .run(ctx);
}

void avg_pool_backward(Context& ctx, const Dims& window, const ConstView& dout, const View& dx,
                       const AvgPoolOptions& options) {
  using namespace detail;
  invocation(reduce_backward, {.dout = &dout, .dx = &dx}, pool_settings(window, options)).run(ctx);
}

void global_max_pool_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                              const View& dx, const GlobalMaxPoolOptions& options) {
  using namespace detail;
  invocation(reduce_global_backward, {&x, address_or_null(options.indices), nullptr, &dout, &dx},
             true)
      .run(ctx);
}

void global_avg_pool_backward(Context& ctx, const ConstView& dout, const View& dx) {
  using namespace detail;
  invocation(reduce_global_backward, {.dout = &dout, .dx = &dx}, false).run(ctx);
}

Dims max_pool_shape(const Dims& x, const Dims& window, const MaxPoolOptions& options) {
  return detail::pool_geometry(x, detail::pool_settings(window, options)).shape;
}

Dims avg_pool_shape(const Dims& x, const Dims& window, const AvgPoolOptions& options) {
  return detail::pool_geometry(x, detail::pool_settings(window, options)).shape;
}

Dims global_pool_shape(const Dims& x) { return max_pool_shape(x, detail::whole_image(x), {}); }

}  // namespace gemmet
