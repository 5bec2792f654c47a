#include "families/resize.hpp"

#include <gemmet/backward/pool.hpp>
#include <numeric>

#include "core/strides.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"
#include "ops/windows.hpp"

namespace gemmet {
namespace detail {
namespace {

struct ResizeSettings {
  ResizeOptions options;

  auto fields() const {
    const auto& [mode, align_corners] = options;
    return std::tie(mode, align_corners);
  }
};

/// In the backward pass these are dx and dout.
void check_resize(const Operand& x, std::string_view x_name, const Operand& out,
                  std::string_view out_name, const ResizeOptions& options) {
  if (options.mode > ResizeMode::linear) refuse("mode", "is neither nearest nor linear");
  if (options.align_corners && options.mode == ResizeMode::nearest) {
    refuse("align_corners", "is for the linear mode alone");
  }
  check_image(x.shape, x_name);
  check_real(x, "resize", x_name);
  if (out.dtype != x.dtype) {
    refuse(out_name, "is {}, but {} is {}", to_string(out.dtype), x_name, to_string(x.dtype));
  }
  if (out.rank() != x.rank() || part_of(out.shape, 0, 2) != part_of(x.shape, 0, 2)) {
    refuse(out_name, "has shape {}, which is not {} {} resized", to_string(out.shape), x_name,
           to_string(x.shape));
  }
  if (count_of(out.shape) == 0) return;
  if (count_of(x.shape) == 0) refuse(x_name, "shape {} has empty images", to_string(x.shape));
  // Positions are exact fractions, whose numerators must not wrap.
  const std::int64_t ends = options.align_corners ? 1 : 0;
  for (int dim = 2; dim < x.rank(); ++dim) {
    const std::int64_t from = std::max<std::int64_t>(x.size(dim) - ends, 1);
    const std::int64_t to = std::max<std::int64_t>(out.size(dim) - ends, 1);
    if (from / std::gcd(from, to) > 4 * size_limit / to) {
      refuse(out_name, "resizing {} to {} needs positions of over 64 bits", x.size(dim),
             out.size(dim));
    }
  }
}

void reduce_resize(Request<ResizeProblem>& request, const ResizeSettings& settings) {
  ResizeProblem& problem = request.problem;
  problem.options = settings.options;
  check_resize(problem.x, "x", problem.out, "out", problem.options);
}

void reduce_resize_backward(Request<ResizeBackwardProblem>& request,
                            const ResizeSettings& settings) {
  ResizeBackwardProblem& problem = request.problem;
  problem.options = settings.options;
  check_resize(problem.dx, "dx", problem.dout, "dout", problem.options);
}

}  // namespace
}  // namespace detail

void resize(Context& ctx, const ConstView& x, const View& out, const ResizeOptions& options) {
  using namespace detail;
  invocation(reduce_resize, {&x, &out}, {options}).run(ctx);
}

void resize_backward(Context& ctx, const ConstView& dout, const View& dx,
                     const ResizeOptions& options) {
  using namespace detail;
  invocation(reduce_resize_backward, {&dout, &dx}, {options}).run(ctx);
}

Dims resize_shape(const Dims& x, const Dims& size) {
  detail::check_image(x, "x");
  Dims shape = x;
  for (int dim = 2; dim < x.size(); ++dim) {
    shape[dim] = detail::per_dimension(size, x, dim, 0, "size");
  }
  return shape;
}

}  // namespace gemmet
