#include <algorithm>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "support/grouped_case.hpp"

namespace gemmet::test {
namespace {

/// n and k are multiples of `step`.
void draw_grouped_sizes(Draw& draw, std::int64_t most_weights, std::int64_t step,
                        GroupedCase& call) {
  const std::int64_t groups =
      draw.among({draw.between(1, 3), draw.between(2, 9), draw.between(2, 9), draw.between(10, 70),
                  draw.one_in(3) ? draw.between(70, 300) : 8});
  const auto side = [&](std::int64_t room) {
    const std::int64_t wanted = draw.among({draw.between(1, 40), 64 * draw.between(1, 8),
                                            draw.between(40, 300), draw.between(250, 700)});
    return std::max<std::int64_t>(std::min(wanted, room) / step, 1) * step;
  };
  call.n = side(most_weights / groups / 8);
  call.k = side(most_weights / groups / call.n);
  if (draw.one_in(2)) std::swap(call.n, call.k);

  // A decoding step has a few rows in each group, and a prefill some groups of several tiles.
  const std::int64_t longest = draw.among({2, 8, 70, 400});
  std::int64_t room = std::max<std::int64_t>(most_weights / std::max(call.n, call.k), 20);
  for (std::int64_t group = 0; group < groups; ++group) {
    const std::int64_t size =
        draw.among<std::int64_t>({0, 1, draw.between(0, 8), draw.between(0, longest),
                                  draw.between(0, longest), 64 * draw.between(0, longest / 64)});
    call.sizes.push_back(std::min({size, longest, room}));
    room -= call.sizes.back();
  }
  std::ranges::rotate(call.sizes, call.sizes.begin() + draw.between(0, groups - 1));
  if (draw.one_in(3)) call.spare_rows = draw.among({draw.between(1, 9), draw.between(1, 300)});
}

void draw_grouped_options(Draw& draw, GroupedCase& call) {
  call.index_dtype = draw.among({DType::i32, DType::i64});
  call.wide_out = draw.one_in(5);
  call.is_exact = draw.one_in(3);
  if (draw.one_in(5)) return;
  if (draw.one_in(3)) call.gate = draw.among({GroupedGate::apart, GroupedGate::halves});
  if (draw.one_in(3)) call.bias = Term{};
  if (draw.one_in(3)) call.gate_bias = Term{};
  if (draw.one_in(2)) {
    const std::vector<Activation> all = every_activation();
    call.activation = all[draw.between(1, call.is_exact ? 1 : std::ssize(all) - 1)];
  }
  const auto tokens = [&] { return draw.between(1 + (call.rows() / 8), 3 + call.rows()); };
  if (draw.one_in(3)) call.takes_from = tokens();
  if (draw.one_in(2)) return;
  if (draw.one_in(2)) call.puts_into = tokens();
  if (draw.one_in(2)) {
    call.row_weights = draw.among({call.dtype, detail::accumulator_of(call.dtype)});
  }
  if (draw.one_in(4)) call.residual = Term{};
  call.residual_is_out = !call.residual && draw.one_in(4);
}

}  // namespace

GroupedCase draw_aligned_grouped(Draw& draw, std::int64_t most_weights) {
  GroupedCase call;
  call.dtype = draw.among({DType::f16, DType::bf16});
  draw_grouped_sizes(draw, most_weights, 8, call);
  draw_grouped_options(draw, call);
  if (draw.one_in(2)) call.w = k_major_stack();
  for (Placement* placement : {&call.x, &call.w, &call.out}) {
    if (draw.one_in(4)) placement->gap = 8 * draw.between(1, 3);
  }
  return call;
}

GroupedCase draw_packed_grouped(Draw& draw, std::int64_t most_weights, Device device) {
  GroupedCase call;
  call.dtype = real_dtypes[draw.between(0, device == Device::cpu() ? 2 : 1)];
  draw_grouped_sizes(draw, most_weights, draw.among({1, 8, 8}), call);
  if (!draw.one_in(4)) call.k = detail::round_up<std::int64_t>(call.k, draw.among({32, 128}));
  draw_grouped_options(draw, call);
  if (draw.one_in(3)) {
    call.x = draw.placement(2, {}, true);
    call.out = draw.placement(2, {}, false);
    call.lists = draw.placement(1, {}, false);
  }
  const Dims shape{std::ssize(call.sizes), call.n, call.k};
  call.packed = draw_weights(draw, shape);
  if (call.gate == GroupedGate::none) {
    call.packed->is_exact = call.is_exact;
    return call;
  }
  // Products of such large sums would not be exact.
  call.is_exact = false;
  call.gate = GroupedGate::apart;
  call.packed_gate = draw.one_in(4) ? draw_weights(draw, shape) : call.packed;
  ++call.packed_gate->seed;
  return call;
}

GroupedCase draw_grouped(Draw& draw, std::int64_t most_weights) {
  GroupedCase call;
  call.dtype = real_dtypes[draw.between(0, 3)];
  draw_grouped_sizes(draw, most_weights, draw.among({1, 1, 8}), call);
  if (draw.one_in(30)) call.k = 0;
  draw_grouped_options(draw, call);
  if (call.gate != GroupedGate::none && draw.one_in(4)) call.gate = GroupedGate::interleaved;
  const auto stack = [&] {
    return draw.placement(3, draw.one_in(2) ? k_major_stack() : Placement{}, true);
  };
  call.x = draw.placement(2, {}, true);
  call.w = stack();
  if (draw.one_in(3)) call.gate_placement = stack();
  call.out = draw.placement(2, {}, false);
  call.lists = draw.placement(1, {}, false);
  for (std::optional<Term>* term : {&call.bias, &call.gate_bias, &call.residual}) {
    if (!*term) continue;
    if (draw.one_in(4)) (*term)->shape = draw.among<Dims>({{call.n}, {1, call.n}, {1}});
    const Dims& shape = (*term)->shape;
    (*term)->placement = draw.placement(shape.empty() ? 2 : shape.size(), {}, true);
  }
  return call;
}

}  // namespace gemmet::test
