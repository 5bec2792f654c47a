#include <gemmet/pool.hpp>

#include "core/integers.hpp"
#include "core/strides.hpp"
#include "ops/call.hpp"
#include "ops/windows.hpp"

namespace gemmet {
namespace detail {
namespace {

constexpr Names names{.a = "x", .out = "out", .c = "indices"};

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

Geometry geometry_of(const Dims& x, const Dims& window, const MaxPoolOptions& options) {
  check_image(x, names.a);
  Geometry geometry{{}, {x[0], x[1]}};
  for (int dim = 2; dim < x.size(); ++dim) {
    const std::int64_t taps = per_dimension(window, x, dim, 1, "window");
    WindowAxis& axis = geometry.window.at(dim) =
        window_axis(x, dim, options.stride.empty() ? window : options.stride, options.dilation,
                    options.padding);
    axis.taps = taps;
    const std::int64_t padded = axis.before + x[dim] + axis.after;
    const std::int64_t room = padded + (options.ceil_mode ? axis.stride - 1 : 0);
    if (padded == 0 || taps - 1 > (room - 1) / axis.dilation) {
      refuse("window", "{} with dilation {} does not fit in x's padded size of {}", taps,
             axis.dilation, padded);
    }
    std::int64_t count = ((room - 1 - ((taps - 1) * axis.dilation)) / axis.stride) + 1;
    if (options.ceil_mode && count > 1 && (count - 1) * axis.stride >= axis.before + x[dim]) {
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

Geometry geometry_of(const Dims& x, const Dims& window, const AvgPoolOptions& options) {
  Geometry geometry = geometry_of(
      x, window,
      MaxPoolOptions{
          .stride = options.stride, .padding = options.padding, .ceil_mode = options.ceil_mode});
  geometry.window.counts_padding = options.count_padding;
  return geometry;
}

Geometry global_geometry(const Dims& x) {
  check_image(x, names.a);
  const Dims image = part_of(x, 2, x.size());
  if (std::ranges::min(image) == 0) refuse(names.a, "shape {} has empty images", to_string(x));
  return geometry_of(x, image, MaxPoolOptions{});
}

/// Gives `[N, C]` its spatial dimensions.
View with_spatial_ones(const View& out, const Dims& shape) {
  return out.shape() == part_of(shape, 0, 2) ? out.reshape(shape) : out;
}

void check_indices(const View& indices, const ConstView& x, const View& out) {
  check_index_dtype(indices, names.c);
  if (indices.shape() != out.shape()) {
    refuse(names.c, "has shape {}, but out has {}", to_string(indices.shape()),
           to_string(out.shape()));
  }
  if (indices.dtype() == DType::i32 && count_of(out.shape()) > 0 &&
      count_of(part_of(x.shape(), 2, x.rank())) > int32_limit) {
    refuse(names.c, "i32 cannot count the pixels of x {}", to_string(x.shape()));
  }
}

void pool(Context& ctx, Kind kind, const ConstView& x, const Geometry& geometry, const View& out,
          const View* indices) {
  const bool is_byte = x.dtype() == DType::i8 || x.dtype() == DType::u8;
  if (kind != Kind::max_pool || !is_byte) check_real(x, kind);
  check_dtype_of_out(x, out);
  if (out.shape() != geometry.shape) {
    refuse(names.out, "has shape {}, but pooling x {} gives {}", to_string(out.shape()),
           to_string(x.shape()), to_string(geometry.shape));
  }
  if (indices != nullptr) check_indices(*indices, x, out);

  ContextState& state = ContextState::of(ctx);
  Call call =
      call_of(state, kind, {.a = &x, .out = &out, .c = indices}, names, {.writes_c_and_d = true});
  call.problem.window = geometry.window;
  // A signal is an image of one column.
  for (const Slot slot : all_slots) {
    Operand& operand = call.problem[slot];
    if (operand.rank() != 3) continue;
    operand.shape.push_back(1);
    operand.strides.push_back(0);
  }
  normalise_and_submit(state, call);
}

}  // namespace
}  // namespace detail

void max_pool(Context& ctx, const ConstView& x, const Dims& window, const View& out,
              const MaxPoolOptions& options) {
  detail::pool(ctx, detail::Kind::max_pool, x, detail::geometry_of(x.shape(), window, options), out,
               detail::address_or_null(options.indices));
}

void avg_pool(Context& ctx, const ConstView& x, const Dims& window, const View& out,
              const AvgPoolOptions& options) {
  detail::pool(ctx, detail::Kind::avg_pool, x, detail::geometry_of(x.shape(), window, options), out,
               nullptr);
}

void global_max_pool(Context& ctx, const ConstView& x, const View& out,
                     const GlobalMaxPoolOptions& options) {
  const detail::Geometry geometry = detail::global_geometry(x.shape());
  std::optional<View> indices;
  if (options.indices) indices = detail::with_spatial_ones(*options.indices, geometry.shape);
  detail::pool(ctx, detail::Kind::max_pool, x, geometry,
               detail::with_spatial_ones(out, geometry.shape), detail::address_or_null(indices));
}

void global_avg_pool(Context& ctx, const ConstView& x, const View& out) {
  const detail::Geometry geometry = detail::global_geometry(x.shape());
  detail::pool(ctx, detail::Kind::avg_pool, x, geometry,
               detail::with_spatial_ones(out, geometry.shape), nullptr);
}

Dims max_pool_shape(const Dims& x, const Dims& window, const MaxPoolOptions& options) {
  return detail::geometry_of(x, window, options).shape;
}

Dims avg_pool_shape(const Dims& x, const Dims& window, const AvgPoolOptions& options) {
  return detail::geometry_of(x, window, options).shape;
}

Dims global_pool_shape(const Dims& x) { return detail::global_geometry(x).shape; }

}  // namespace gemmet
