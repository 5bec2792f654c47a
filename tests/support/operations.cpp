#include "support/operations.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "reference/reference.hpp"
#include "support/attention_gradient_operations.hpp"
#include "support/attention_operations.hpp"
#include "support/channel_norm_operations.hpp"
#include "support/conv_operations.hpp"
#include "support/gated_operations.hpp"
#include "support/grouped_operations.hpp"
#include "support/indexing_operations.hpp"
#include "support/packed_operations.hpp"
#include "support/pointwise_gradient_operations.hpp"
#include "support/reduction_operations.hpp"
#include "support/resampling_operations.hpp"
#include "support/row_gradient_operations.hpp"

namespace gemmet::test {
namespace {

constexpr bool output = true;
constexpr unsigned any_dim = ~0U;

std::int64_t size(Draw& draw) { return draw.among({draw.between(2, 19), 8 * draw.between(1, 4)}); }

Dims image(Draw& draw) {
  return {draw.between(2, 3), size(draw), draw.between(4, 9), draw.between(4, 9)};
}

bool is_scaled(DType dtype) { return dtype == DType::i8 || detail::is_fp8(dtype); }

Sample product(DType dtype, Draw& draw, Activation activation) {
  const auto [m, n, k] = std::array{size(draw), size(draw), size(draw)};
  const DType wide = is_scaled(dtype) ? DType::f32 : dtype;
  Sample sample{{{"a", dtype, {m, k}},
                 {"b", dtype, {k, n}},
                 {"bias", wide, {n}},
                 {"out", wide, {m, n}, output}},
                [activation](Context& ctx, const Views& v) {
                  MatmulOptions options{.bias = v[2], .activation = activation};
                  if (v.size() > 4) options.b_scale = v[4];
                  matmul(ctx, v[0], v[1], v[3], options);
                }};
  if (is_scaled(dtype)) sample.arguments.push_back({"b_scale", DType::f32, {n}});
  return sample;
}

Sample convolution(DType dtype, Draw& draw) {
  const Dims x = image(draw);
  const Dims w{size(draw), x[1], 3, 2};
  const Dims out = conv_shape(x, w, {.padding = 1});
  return {{{"x", dtype, x},
           {"w", dtype, w},
           {"bias", dtype, {w[0]}},
           {"residual", dtype, out},
           {"out", dtype, out, output}},
          [](Context& ctx, const Views& v) {
            conv(ctx, v[0], v[1], v[4],
                 {.bias = v[2], .residual = v[3], .activation = Activation::relu(), .padding = 1});
          }};
}

using Run = std::function<void(Context&, const Views&)>;

/// From an image to `shape_of` it.
Operation layer(std::string name, std::function<Dims(const Dims&)> shape_of, unsigned free_dims,
                Run run) {
  return {std::move(name), [shape_of = std::move(shape_of), free_dims, run = std::move(run)](
                               DType dtype, Draw& draw) {
            const Dims x = image(draw);
            return Sample{{{"x", dtype, x, false, free_dims}, {"out", dtype, shape_of(x), output}},
                          run};
          }};
}

Operation layer(std::string name, Run run) {
  return layer(std::move(name), [](const Dims& x) { return x; }, 0, std::move(run));
}

/// Of a matrix and a row.
Operation binary(std::string name,
                 void (*run)(Context&, const ArrayOrNumber&, const ArrayOrNumber&, const View&)) {
  return {std::move(name), [run](DType dtype, Draw& draw) {
            const Dims shape{size(draw), size(draw)};
            return Sample{
                {{"a", dtype, shape}, {"b", dtype, {shape[1]}}, {"out", dtype, shape, output}},
                [run](Context& ctx, const Views& v) { run(ctx, v[0], v[1], v[2]); }};
          }};
}

Operation unary(std::string name, void (*run)(Context&, const ConstView&, const View&)) {
  return {std::move(name), [run](DType dtype, Draw& draw) {
            const Dims x = image(draw);
            return Sample{{{.name = "x", .dtype = dtype, .shape = x, .is_positive = true},
                           {"out", dtype, x, output}},
                          [run](Context& ctx, const Views& v) { run(ctx, v[0], v[1]); }};
          }};
}

Sample max_pooling(DType dtype, Draw& draw) {
  const Dims x = image(draw);
  const Dims out = max_pool_shape(x, 3, {.stride = 1});
  return {{{"x", dtype, x}, {"out", dtype, out, output}, {"indices", DType::i64, out, output}},
          [](Context& ctx, const Views& v) {
            max_pool(ctx, v[0], 3, v[1], {.stride = 1, .indices = v[2]});
          }};
}

Sample packing(DType dtype, Draw& draw, bool packs) {
  const Dims planar = image(draw);
  Dims packed = packed_channels_shape(planar, 4);
  const Argument loose{packs ? "x" : "out", dtype, planar, !packs, 0b10};
  const Argument tight{packs ? "out" : "x", dtype, packed, packs, 0b10000};
  return {{packs ? loose : tight, packs ? tight : loose}, [packs](Context& ctx, const Views& v) {
            (packs ? pack_channels : unpack_channels)(ctx, v[0], v[1]);
          }};
}

Sample masked_rows(DType dtype, Draw& draw, decltype(&softmax) function) {
  const Dims x{size(draw), size(draw)};
  return {
      {{"x", dtype, x}, {"lengths", DType::i32, {x[0]}}, {"out", dtype, x, output}},
      [function](Context& ctx, const Views& v) { function(ctx, v[0], v[2], {.lengths = v[1]}); }};
}

Sample layer_normalisation(DType dtype, Draw& draw) {
  const Dims x{size(draw), size(draw)};
  return {{{"x", dtype, x},
           {"scale", dtype, {x[1]}},
           {"bias", dtype, {x[1]}},
           {"out", dtype, x, output},
           {"mean", dtype, {x[0]}, output},
           {"inverse_deviation", dtype, {x[0]}, output}},
          [](Context& ctx, const Views& v) {
            layer_norm(ctx, v[0], v[3],
                       {.scale = v[1], .bias = v[2], .mean = v[4], .inverse_deviation = v[5]});
          }};
}

Sample residual_normalisation(DType dtype, Draw& draw) {
  const Dims x{size(draw), size(draw)};
  return {{{"x", dtype, x},
           {"residual", dtype, x},
           {"out", dtype, x, output},
           {"sum", dtype, x, output}},
          [](Context& ctx, const Views& v) {
            rms_norm(ctx, v[0], v[2], {.residual = v[1], .sum = v[3]});
          }};
}

Sample batch_normalisation(DType dtype, Draw& draw) {
  const Dims x = image(draw);
  return {{{"x", dtype, x},
           {"mean", dtype, {x[1]}},
           {"variance", dtype, {x[1]}},
           {"scale", dtype, {x[1]}},
           {"out", dtype, x, output}},
          [](Context& ctx, const Views& v) {
            // A seeded variance may be as low as -1.
            batch_norm(ctx, v[0], v[1], v[2], v[4], {.scale = v[3], .epsilon = 2});
          }};
}

DType real_sums_of(DType dtype) {
  if (dtype == DType::f64 || dtype == DType::c128) return DType::f64;
  return DType::f32;
}

Operation reduction(std::string name, DType (*result)(DType),
                    void (*function)(Context&, const ConstView&, const View&)) {
  return {std::move(name), [=](DType dtype, Draw& draw) {
            return Sample{{{"x", dtype, {size(draw)}, false, any_dim},
                           {"result", result(dtype), {1}, output}},
                          [=](Context& ctx, const Views& v) { function(ctx, v[0], v[1]); }};
          }};
}

Operation inner_product(std::string name, void (*function)(Context&, const ConstView&,
                                                           const ConstView&, const View&)) {
  return {std::move(name), [=](DType dtype, Draw& draw) {
            const Dims n{size(draw)};
            return Sample{{{"x", dtype, n}, {"y", dtype, n}, {"result", dtype, {1}, output}},
                          [=](Context& ctx, const Views& v) { function(ctx, v[0], v[1], v[2]); }};
          }};
}

Operation update(std::string name, bool writes_x, Run run) {
  return {std::move(name), [writes_x, run = std::move(run)](DType dtype, Draw& draw) {
            const Dims n{size(draw)};
            return Sample{{{"x", dtype, n, writes_x}, {"y", dtype, n, output}}, run};
          }};
}

Operation on_one_array(std::string name, std::string argument, Run run) {
  return {std::move(name),
          [argument = std::move(argument), run = std::move(run)](DType dtype, Draw& draw) {
            return Sample{{{argument, dtype, {size(draw)}, output, any_dim}}, run};
          }};
}

Sample matrix_by_vector(DType dtype, Draw& draw) {
  const auto [m, n] = std::array{size(draw), size(draw)};
  return {{{"a", dtype, {m, n}}, {"x", dtype, {n}}, {"y", dtype, {m}, output}},
          [](Context& ctx, const Views& v) { blas::gemv(ctx, v[0], v[1], v[2], {.beta = 1}); }};
}

Sample rank_one_update(DType dtype, Draw& draw) {
  const auto [m, n] = std::array{size(draw), size(draw)};
  return {{{"x", dtype, {m}}, {"y", dtype, {n}}, {"a", dtype, {m, n}, output}},
          [](Context& ctx, const Views& v) { blas::ger(ctx, v[0], v[1], v[2]); }};
}

Sample symmetric_update(DType dtype, Draw& draw) {
  const auto [n, k] = std::array{size(draw), size(draw)};
  return {{{"a", dtype, {n, k}, false, 0b10}, {"c", dtype, {n, n}, output}},
          [](Context& ctx, const Views& v) { blas::syrk(ctx, v[0], v[1]); }};
}

Sample triangular_solve(DType dtype, Draw& draw) {
  const auto [n, k] = std::array{draw.between(2, 8), size(draw)};
  return {
      {{"a", dtype, {n, n}}, {"b", dtype, {n, k}, output, 0b10}},
      [](Context& ctx, const Views& v) { blas::trsm(ctx, v[0], v[1], {.unit_diagonal = true}); }};
}

std::vector<Operation> list_operations() {
  const auto channels = [](const Dims& x) { return Dims{x[0], x[1]}; };
  constexpr unsigned spatial = 0b1100;
  return {
      {"matmul", [](DType dtype, Draw& draw) { return product(dtype, draw, {}); }},
      {"matmul with an activation",
       [](DType dtype, Draw& draw) { return product(dtype, draw, Activation::sigmoid()); }},
      {"matmul with a norm", normalised_product},
      {"matmul with a gate", gated_product},
      {"grouped_matmul", grouped_product},
      {"route, by its weights", routing_sample},
      {"matmul by packed weights", packed_product},
      {"gated_activate", gated_activation},
      {"conv", convolution},
      layer("activate",
            [](Context& ctx, const Views& v) { activate(ctx, v[0], Activation::gelu(), v[1]); }),
      layer("copy", [](Context& ctx, const Views& v) { copy(ctx, v[0], v[1]); }),
      {"copy to another dtype",
       [](DType dtype, Draw& draw) {
         const Dims x = image(draw);
         DType other = dtype == DType::f32 ? DType::f16 : DType::f32;
         if (detail::is_complex(dtype)) other = dtype == DType::c64 ? DType::c128 : DType::c64;
         return Sample{{{"x", dtype, x}, {"out", other, x, output}},
                       [](Context& ctx, const Views& v) { copy(ctx, v[0], v[1]); }};
       }},
      on_one_array("fill", "out", [](Context& ctx, const Views& v) { fill(ctx, 3, v[0]); }),
      {"pack_channels", [](DType dtype, Draw& draw) { return packing(dtype, draw, true); }},
      {"unpack_channels", [](DType dtype, Draw& draw) { return packing(dtype, draw, false); }},
      binary("add", add),
      binary("subtract", subtract),
      binary("multiply", multiply),
      binary("divide", divide),
      binary("maximum", maximum),
      binary("minimum", minimum),
      unary("exp", exp),
      unary("log", log),
      unary("sqrt", sqrt),
      unary("rsqrt", rsqrt),
      {"gather", gather_sample},
      {"scatter", scatter_sample},
      {"scatter with add", scatter_add_sample},
      {"rope", rope_sample},
      {"rope_and_append", rope_and_append_sample},
      {"max_pool", max_pooling},
      layer(
          "avg_pool", [](const Dims& x) { return avg_pool_shape(x, 2, {.stride = 1}); }, 0,
          [](Context& ctx, const Views& v) { avg_pool(ctx, v[0], 2, v[1], {.stride = 1}); }),
      layer("global_max_pool", channels, spatial,
            [](Context& ctx, const Views& v) { global_max_pool(ctx, v[0], v[1]); }),
      layer("global_avg_pool", channels, spatial,
            [](Context& ctx, const Views& v) { global_avg_pool(ctx, v[0], v[1]); }),
      {"softmax", [](DType dtype, Draw& draw) { return masked_rows(dtype, draw, softmax); }},
      {"log_softmax",
       [](DType dtype, Draw& draw) { return masked_rows(dtype, draw, log_softmax); }},
      {"attention", attention_sample},
      {"layer_norm", layer_normalisation},
      layer("rms_norm", [](Context& ctx, const Views& v) { rms_norm(ctx, v[0], v[1]); }),
      {"rms_norm with a residual", residual_normalisation},
      {"layer_norm_backward", layer_norm_backward_sample},
      {"rms_norm_backward", rms_norm_backward_sample},
      {"softmax_backward", softmax_backward_sample<softmax_backward>},
      {"log_softmax_backward", softmax_backward_sample<log_softmax_backward>},
      {"cross_entropy", cross_entropy_sample<false>},
      {"cross_entropy_backward", cross_entropy_sample<true>},
      {"batch_norm", batch_normalisation},
      over_an_axis("sum", sum),
      over_an_axis("mean", mean),
      over_an_axis("amax", amax),
      over_an_axis("amin", amin),
      {"argmax", argmax_sample},
      {"top_k", top_k_sample},
      reduction("blas::asum", real_sums_of, blas::asum),
      reduction("blas::nrm2", real_sums_of, blas::nrm2),
      reduction(
          "blas::iamax", [](DType) { return DType::i64; }, blas::iamax),
      inner_product("blas::dot", blas::dot),
      inner_product("blas::dotc", blas::dotc),
      update("blas::axpy", false,
             [](Context& ctx, const Views& v) { blas::axpy(ctx, 2, v[0], v[1]); }),
      on_one_array("blas::scal", "x",
                   [](Context& ctx, const Views& v) { blas::scal(ctx, 2, v[0]); }),
      update("blas::copy", false,
             [](Context& ctx, const Views& v) { blas::copy(ctx, v[0], v[1]); }),
      update("blas::swap", true, [](Context& ctx, const Views& v) { blas::swap(ctx, v[0], v[1]); }),
      {"blas::gemv", matrix_by_vector},
      {"blas::ger", rank_one_update},
      {"blas::syrk", symmetric_update},
      {"blas::trsm", triangular_solve},
  };
}

}  // namespace

const std::vector<Operation>& operations() {
  static const std::vector<Operation> all = [] {
    std::vector<Operation> list = list_operations();
    const auto append = [&](const std::vector<Operation>& more) {
      list.insert(list.end(), more.begin(), more.end());
    };
    append(conv_training_operations());
    append(pointwise_gradient_operations());
    append(resampling_operations());
    append(attention_and_expert_gradient_operations());
    append(channel_norm_operations());
    return list;
  }();
  return all;
}

SampleArrays::SampleArrays(Context& ctx, const Sample& sample, Draw* draw) {
  for (const Argument& argument : sample.arguments) {
    const Placement placement =
        draw != nullptr ? draw->placement(argument.shape.size(), {}, !argument.is_output)
                        : Placement{};
    arrays_.emplace_back(ctx, argument.dtype, argument.shape, placement, arrays_.size());
    if (argument.is_positive) arrays_.back().edit([](auto value) { return std::abs(value) + 1; });
    // Running totals must rise.
    if (argument.name == "ends" && !argument.is_output) {
      arrays_.back().edit([total = 0.0](auto /*value*/) mutable { return total += 23; });
    }
  }
  reset();
}

Views SampleArrays::views() {
  Views all;
  for (Array& array : arrays_) all.push_back(array.on_device());
  return all;
}

void SampleArrays::reset() {
  for (Array& array : arrays_) array.reset();
}

std::vector<std::complex<double>> SampleArrays::fetch() {
  std::vector<std::complex<double>> all;
  for (Array& array : arrays_) {
    const View view = array.fetch();
    Dims index = detail::filled(view.rank(), 0);
    for (std::int64_t left = view.layout().element_count(); left > 0; --left) {
      all.push_back(reference::read(view, index));
      detail::advance(index, view.shape());
    }
  }
  return all;
}

}  // namespace gemmet::test
