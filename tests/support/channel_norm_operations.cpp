#include "support/channel_norm_operations.hpp"

#include <gemmet/backward/channel_norm.hpp>

namespace gemmet::test {
namespace {

/// x and scale, and then the others. A name that starts with a d, but for dout, is an output's.
Operation channel_operation(std::string name, std::vector<std::string> others,
                            void (*run)(Context&, const Views&)) {
  others.insert(others.begin(), {"x", "scale"});
  return {std::move(name), [others, run](DType dtype, Draw& draw) {
            const Dims x{draw.between(2, 5), 2 * draw.between(1, 12), draw.between(2, 40)};
            Sample sample{{}, run};
            for (const std::string& one : others) {
              const bool is_list =
                  one.ends_with("scale") || one.ends_with("mean") || one == "variance";
              sample.arguments.push_back({.name = one,
                                          .dtype = dtype,
                                          .shape = is_list ? Dims{x[1]} : x,
                                          .is_output = one == "out" || one == "running_mean" ||
                                                       (one[0] == 'd' && one != "dout"),
                                          .is_positive = one == "variance"});
            }
            return sample;
          }};
}

}  // namespace

std::vector<Operation> channel_norm_operations() {
  static constexpr Activation silu = Activation::silu();
  return {channel_operation("group_norm", {"out"},
                            [](Context& ctx, const Views& v) {
                              group_norm(ctx, v[0], 1, v[2], {.scale = v[1], .activation = silu});
                            }),
          channel_operation("group_norm_backward", {"dout", "dx", "dscale"},
                            [](Context& ctx, const Views& v) {
                              group_norm_backward(ctx, v[0], 1, v[2], {v[3], v[4]},
                                                  {.scale = v[1]});
                            }),
          channel_operation("batch_norm_training", {"out", "running_mean"},
                            [](Context& ctx, const Views& v) {
                              batch_norm_training(ctx, v[0], v[2],
                                                  {.scale = v[1], .running_mean = v[3]});
                            }),
          channel_operation("batch_norm_training_backward", {"dout", "dx", "dscale"},
                            [](Context& ctx, const Views& v) {
                              batch_norm_training_backward(ctx, v[0], v[2], {v[3], v[4]},
                                                           {.scale = v[1], .activation = silu});
                            }),
          channel_operation("batch_norm with a residual", {"mean", "variance", "residual", "out"},
                            [](Context& ctx, const Views& v) {
                              batch_norm(ctx, v[0], v[2], v[3], v[5],
                                         {.scale = v[1], .residual = v[4]});
                            }),
          channel_operation("batch_norm_backward", {"mean", "variance", "dout", "dx", "dscale"},
                            [](Context& ctx, const Views& v) {
                              batch_norm_backward(ctx, v[0], v[2], v[3], v[4], {v[5], v[6]},
                                                  {.scale = v[1]});
                            })};
}

}  // namespace gemmet::test
