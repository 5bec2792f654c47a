#include "adamw.hpp"

#include <array>
#include <cmath>

namespace gm = gemmet;

namespace {

constexpr double beta1 = 0.9;
constexpr double beta2 = 0.95;
constexpr double epsilon = 1e-8;
constexpr double weight_decay = 0.1;

}  // namespace

AdamW::AdamW(gm::Context& ctx, Parameters& parameters)
    : ctx_(ctx),
      parameters_(parameters),
      first_(ctx.empty(parameters.all().layout())),
      second_(ctx.empty(first_.layout())),
      scratch_(ctx.empty(first_.layout())),
      clip_(ctx.empty(gm::DType::f32, {1})),
      scalars_(ctx.empty(gm::DType::f32, {3})) {
  gm::fill(ctx, 0, first_);
  gm::fill(ctx, 0, second_);
}

void AdamW::set_step(int step, double rate) {
  // Both bias corrections fold into the step's size and epsilon.
  const double root = std::sqrt(1 - std::pow(beta2, step));
  const std::array values{-rate * root / (1 - std::pow(beta1, step)), epsilon * root,
                          1 - (rate * weight_decay)};
  for (int i = 0; i < 3; ++i) gm::fill(ctx_, values.at(i), scalars_.select(0, i));
}

void AdamW::update() {
  // y = alpha * x + beta * y
  const auto blend = [&](gm::Scalar alpha, const gm::ConstView& x, gm::Scalar beta,
                         const gm::View& y) {
    gm::activate(ctx_, x, gm::Activation::identity(), y, {alpha, beta});
  };
  const gm::View gradient = parameters_.all_gradients();
  gm::blas::nrm2(ctx_, gradient, clip_);
  gm::add(ctx_, clip_, 1e-6, clip_);
  gm::maximum(ctx_, clip_, 1, clip_);
  gm::divide(ctx_, gradient, clip_, gradient);

  blend(1 - beta1, gradient, beta1, first_);
  gm::multiply(ctx_, gradient, gradient, scratch_);
  blend(1 - beta2, scratch_, beta2, second_);
  gm::sqrt(ctx_, second_, scratch_);
  gm::add(ctx_, scratch_, scalars_.select(0, 1), scratch_);
  gm::divide(ctx_, first_, scratch_, scratch_);

  const gm::View values = parameters_.all();
  const gm::ConstView size = scalars_.select(0, 0);
  const gm::ConstView kept = scalars_.select(0, 2);
  const std::int64_t matrices = parameters_.matrix_elements();
  const std::int64_t end = values.shape()[0];
  blend(size, scratch_.slice(0, 0, matrices), kept, values.slice(0, 0, matrices));
  blend(size, scratch_.slice(0, matrices, end), 1, values.slice(0, matrices, end));
}
