#include "support/draw.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::test {
namespace {

unsigned setting(const char* name, unsigned usual) {
  const char* const given = secure_getenv(name);
  return given != nullptr ? static_cast<unsigned>(std::stoul(given)) : usual;
}

}  // namespace

unsigned draw_count() { return setting("GEMMET_TEST_DRAWS", 400); }
bool checks_all_vendor_plans() { return setting("GEMMET_TEST_VENDOR_PLANS", 0) != 0; }

// Tests' own seeds are under 1000, so no two runs share one.
Draw::Draw(unsigned seed) : generator_(seed + (1000 * setting("GEMMET_TEST_SEED", 0))) {}

std::int64_t Draw::between(std::int64_t least, std::int64_t most) {
  return std::uniform_int_distribution<std::int64_t>{least, most}(generator_);
}

Dims Draw::shape(int rank) {
  Dims sizes;
  std::int64_t room = 6000;
  for (int dim = 0; dim < rank; ++dim) {
    const std::int64_t size = among({between(1, 5), between(1, 70), 8 * between(1, 20)});
    sizes.push_back(std::min(size, room));
    room /= sizes[dim];
  }
  std::shuffle(sizes.begin(), sizes.end(), generator_);
  if (rank > 1 && one_in(50)) sizes[0] = 0;
  return sizes;
}

Placement Draw::placement(int rank, const Placement& usual, bool is_input) {
  Placement result = usual;
  if (one_in(2)) return result;
  const auto some_dims = [&] { return static_cast<unsigned>(between(0, 255)); };
  if (one_in(3)) {
    result.order = detail::row_major_order(rank);
    std::ranges::shuffle(result.order, generator_);
  }
  if (one_in(3)) result.gap = among({1, 3, 8, 16});
  if (one_in(3)) result.offset = among({1, 2, 4, 7});
  if (one_in(8)) result.step = between(2, 3);
  if (one_in(6)) result.reversed = some_dims();
  if (is_input && one_in(8)) result.repeated = some_dims();
  result.conjugate = one_in(is_input ? 2 : 6);
  return result;
}

template <class Options>
void Draw::epilogue(Case<Options>& call, const Dims& out) {
  call.wide_out = one_in(5);
  call.options.precision = one_in(5) ? among({Precision::tf32, Precision::f32_split}) : Precision{};
  call.options.deterministic = !one_in(5);
  if (one_in(4)) return;
  const bool is_complex = detail::is_complex(call.dtype);
  const auto scalar = [&]() -> Scalar {
    return std::complex<double>{among({-1.5, 0.0, 0.5, 1.0}), is_complex && one_in(2) ? 0.25 : 0};
  };
  const auto broadcast_term = [&] {
    Dims shape = detail::part_of(out, static_cast<int>(between(0, out.size() - 1)), out.size());
    for (std::int64_t& size : shape) size = one_in(3) ? 1 : size;
    return Term{shape, placement(shape.size(), {}, true)};
  };
  if (one_in(4)) call.options.alpha = scalar();
  if (one_in(4)) call.options.beta = scalar();
  call.device_scalars = one_in(10);
  if (one_in(2)) call.bias = Term{{}, placement(1, {}, true)};
  if (std::is_same_v<Options, MatmulOptions> && one_in(5)) call.bias = broadcast_term();
  if (one_in(4)) call.residual = Term{{}, placement(out.size(), call.out, true)};
  if (one_in(12)) call.residual = broadcast_term();
  call.residual_is_out = !call.residual && one_in(8);
  if (!is_complex && one_in(2)) {
    const std::vector<Activation> all = every_activation();
    call.options.activation = one_in(2) ? Activation::relu() : all[between(2, std::ssize(all) - 1)];
  }
}

template void Draw::epilogue(MatmulCase&, const Dims&);
template void Draw::epilogue(ConvCase&, const Dims&);

MatmulCase Draw::matmul() {
  const auto size = [&] {
    return one_in(40) ? 0
                      : among<std::int64_t>({1, between(2, 9), 8 * between(1, 9), between(9, 75)});
  };
  const auto [m, n, k] = std::array{size(), size(), size()};
  MatmulCase call{.dtype = one_in(3) ? DType::f16 : floating_dtypes[between(0, 5)],
                  .a_shape = {},
                  .b_shape = {}};
  for (int dim = among({0, 0, 0, 1, 1, 2, 3}); dim > 0; --dim) {
    const std::int64_t count = between(1, 3);
    for (Dims* shape : {&call.a_shape, &call.b_shape}) {
      if (!shape->empty() || !one_in(4)) shape->push_back(one_in(4) ? 1 : count);
    }
  }
  call.a_shape = detail::joined(call.a_shape, {m, k});
  call.b_shape = detail::joined(call.b_shape, {k, n});
  const Dims out = matmul_shape(call.a_shape, call.b_shape);
  const auto matrix = [&](int rank, bool is_input) {
    return placement(rank, one_in(2) ? column_major(rank) : Placement{}, is_input);
  };
  call.a = matrix(call.a_shape.size(), true);
  call.b = matrix(call.b_shape.size(), true);
  call.out = matrix(out.size(), false);
  epilogue(call, out);
  return call;
}

ConvCase Draw::conv() {
  const int spatial_rank = among({1, 2, 2, 2, 3});
  const std::int64_t groups = among({1, 1, 1, 1, 2, 3, 8});
  const auto channels = [&] {
    return groups > 1 ? among<std::int64_t>({1, 1, 2, 3, 8})
                      : among<std::int64_t>({between(1, 7), 8 * between(1, 3), between(9, 35)});
  };
  const auto [inputs, outputs] = std::array{channels(), channels()};
  ConvCase call{.dtype = one_in(3) ? DType::f16 : real_dtypes[between(0, 3)],
                .a_shape = {between(1, 3), groups * inputs},
                .b_shape = {groups * outputs, inputs},
                .options = {.stride = {}, .dilation = {}, .groups = groups}};
  const bool is_pointwise = one_in(5);
  const bool is_even = !one_in(3);
  Dims before;
  Dims after;
  for (int axis = 0; axis < spatial_rank; ++axis) {
    const std::int64_t window = is_pointwise ? 1 : between(1, 6 - spatial_rank);
    const std::int64_t dilation = one_in(5) ? between(2, 3) : 1;
    before.push_back(is_pointwise ? 0 : among<std::int64_t>({0, window / 2, between(0, 4)}));
    after.push_back(is_even ? before[axis] : between(0, 4));
    const std::int64_t least = ((window - 1) * dilation) + 1 - before[axis] - after[axis];
    call.a_shape.push_back(std::max<std::int64_t>(least, 1) +
                           between(0, std::array{70, 16, 4}[spatial_rank - 1]));
    call.b_shape.push_back(window);
    call.options.stride.push_back(one_in(3) ? between(2, 3) : 1);
    call.options.dilation.push_back(dilation);
  }
  call.options.padding = Padding::before_after(before, after);
  if (one_in(5)) call.options.mode = ConvMode::convolution;
  const int rank = spatial_rank + 2;
  const Placement usual = one_in(2) ? channels_last(rank) : Placement{};
  const bool is_plain = one_in(3);
  call.a = is_plain ? usual : placement(rank, usual, true);
  call.b = is_plain ? usual : placement(rank, usual, true);
  call.out = is_plain ? usual : placement(rank, usual, false);
  epilogue(call, conv_shape(call.a_shape, call.b_shape, call.options));
  return call;
}

ConvCase Draw::conv_with_gaps() {
  ConvCase call = conv();
  const std::int64_t groups = call.options.groups = among({1, 1, 1, 2});
  call.b_shape[0] = groups * among({8, 8, 16, 64});
  call.b_shape[1] = among({8, 8, 16, 64});
  call.a_shape[1] = groups * call.b_shape[1];
  call.a = call.b = call.out = channels_last(call.a_shape.size());
  call.a.gap = among({0, 8});
  call.out.gap = among({0, 8, 16});
  if (call.bias) call.bias = Term{};
  if (call.residual) call.residual = Term{{}, call.out};
  return call;
}

}  // namespace gemmet::test
