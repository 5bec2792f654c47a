#include "support/attention_backward_case.hpp"

#include <fmt/core.h>

#include <random>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/attention_backward.hpp"
#include "plan/planner.hpp"
#include "reference/attention_backward.hpp"
#include "reference/attention_terms.hpp"
#include "reference/sums.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

using Exact = AttentionBackwardCase::Exact;

AttentionCase with_logsumexp(AttentionCase call) {
  call.has_logsumexp = true;
  return call;
}

void keep_result(Array& array) {
  const View result = array.fetch();
  Context host{Device::cpu()};
  copy(host, result, array.initial());
}

}  // namespace

AttentionBackwardCase draw_backward(AttentionDraw& draw, AttentionCase forward, double most_work,
                                    int rarity) {
  const auto work = [&] {
    const std::int64_t heads = forward.sequences * forward.key_heads * forward.group;
    return static_cast<double>(heads * (forward.queries + 4) * (forward.keys + 4) *
                               (forward.head_size + forward.value_size + 32));
  };
  const bool is_square = forward.queries == forward.keys;
  for (unsigned turn = forward.seed; work() > most_work; ++turn) {
    std::int64_t& size =
        *std::array{&forward.key_heads, &forward.group,
                    forward.queries > forward.keys ? &forward.queries : &forward.keys}[turn % 3];
    size = std::max<std::int64_t>(size * 3 / 4, 1);
    if (is_square) forward.queries = forward.keys;
  }
  draw.redraw_indices(forward);
  forward.options.deterministic = !draw.one_in(3);
  AttentionBackwardCase call{forward};
  if (draw.one_in(rarity)) {
    call.has_dq = draw.one_in(2);
    call.has_dk = draw.one_in(2);
    call.has_dv = draw.one_in(2);
  }
  call.has_dmask = !draw.one_in(3);
  call.has_dsinks = !draw.one_in(3);
  call.has_wide_gradients = draw.one_in(2);
  call.accumulate = draw.one_in(2);
  call.has_dlogsumexp = draw.one_in(rarity);
  call.shares_queries = draw.one_in(2 * rarity) && !forward.shares_keys;
  call.shares_pages = draw.one_in(2) && !forward.unused;
  return call;
}

AttentionBackwardArrays::AttentionBackwardArrays(Context& ctx, const AttentionBackwardCase& call)
    : forward(ctx, with_logsumexp(call.forward)),
      dout(ctx, call.forward.dtype, forward.out.initial().shape(), call.forward.out,
           call.forward.seed + 7),
      ctx_(ctx),
      call_(call) {
  const AttentionCase& given = call.forward;
  const auto like = [&](bool is_present, const View& operand, Placement place, bool is_wide) {
    place.repeated = 0;
    const DType dtype = is_wide ? detail::accumulator_of(operand.dtype()) : operand.dtype();
    return is_present ? std::make_unique<Array>(ctx, dtype, operand.shape(), place, given.seed + 8)
                      : nullptr;
  };
  dlogsumexp = like(call.has_dlogsumexp, forward.logsumexp->initial(), given.logsumexp, false);
  dq = like(call.has_dq, q(&Array::initial), given.q, false);
  dk = like(call.has_dk, forward.k.initial(), given.k, false);
  dv = like(call.has_dv, forward.v.initial(), given.v, false);
  if (forward.mask && given.mask != AttentionCase::Mask::boolean) {
    dmask = like(call.has_dmask, forward.mask->initial(), given.mask_placement,
                 call.has_wide_gradients);
  }
  if (forward.sinks) {
    dsinks = like(call.has_dsinks, forward.sinks->initial(), {}, call.has_wide_gradients);
  }
  for (Array* const gradient : {dq.get(), dk.get(), dv.get(), dmask.get(), dsinks.get()}) {
    const bool is_read = call.accumulate && (gradient == dmask.get() || gradient == dsinks.get());
    if (gradient != nullptr && !is_read) gradient->edit([](auto) { return std::nan(""); });
  }
  if (given.data != AttentionCase::Data::fractions) dout.make_integers(2);
  if (call.shares_pages && forward.page_table && given.keys > 0) {
    for (std::int64_t sequence = 0; sequence < given.sequences; ++sequence) {
      write(forward.page_table->initial(), {sequence, 0}, 1);
    }
  }
  if (call.exact != Exact::no) fill_exact_inputs();
  run_forward();
  if (call.exact == Exact::unit_weights) give_unit_weights();
  if (given.unused) fill_idle_queries(*given.unused);
  if (call.spoils_dout) {
    for (const Dims& index : detail::sample_indices(dout.initial().shape(), 2)) {
      write(dout.initial(), index, std::nan(""));
    }
  }
  for (Array* const input : inputs()) {
    if (input != nullptr) input->reset();
  }
}

View AttentionBackwardArrays::q(View (Array::*side)()) {
  const View all = (forward.q.*side)();
  return call_.shares_queries ? all.slice(0, 0, 1) : all;
}

void AttentionBackwardArrays::fill_exact_inputs() {
  std::minstd_rand generator{call_.forward.seed + 1};
  const auto fill = [&](Array* array, const std::function<double(const Dims&)>& value_at) {
    if (array == nullptr) return;
    for (const Dims& index : detail::every_index(array->initial().shape())) {
      write(array->initial(), index, value_at(index));
    }
  };
  const auto unit = [&](const Dims& /*index*/) { return static_cast<int>(generator() % 3) - 1; };
  for (Array* const array : {&forward.v, &dout, dlogsumexp.get()}) fill(array, unit);
  if (call_.accumulate) {
    for (Array* const array : {dmask.get(), dsinks.get()}) fill(array, unit);
  }
  if (call_.exact == Exact::unit_weights) {
    // Where a head repeats one element, q stays 0.
    if (((call_.forward.q.repeated | call_.forward.k.repeated) & 0b1000U) != 0) {
      return fill(&forward.k, unit);
    }
    fill(&forward.q, [&](const Dims& at) { return at[3] % 2 == 0 ? unit(at) : 0; });
    return fill(&forward.k, [&](const Dims& at) { return at[3] % 2 == 1 ? unit(at) : 0; });
  }
  // A score counts the bits in which the key's index differs from the winner's.
  const auto has_bit = [](std::int64_t index, std::int64_t column) {
    return (index >> std::min<std::int64_t>(column / 2, 62)) % 2 == column % 2;
  };
  fill(&forward.k, [&](const Dims& at) { return has_bit(at[2], at[3]) ? 64 : 0; });
  fill(&forward.q, [&](const Dims& at) {
    const bool is_causal = call_.forward.options.causal == Causal::top_left;
    const std::int64_t winner =
        (at[1] + (101 * at[2])) % (is_causal ? at[2] + 1 : call_.forward.keys);
    return has_bit(winner, at[3]) ? 0 : -64;
  });
}

void AttentionBackwardArrays::give_unit_weights() {
  forward.out.edit([](auto value) { return std::round(std::sin(1000 * value.real())); });
  forward.logsumexp->edit([](auto value) { return std::isinf(value.real()) ? value : 0; });
}

void AttentionBackwardArrays::run_forward() {
  for (Array* const input : forward.inputs()) {
    if (input != nullptr) input->reset();
  }
  forward.out.reset();
  forward.logsumexp->reset();
  AttentionOptions options = forward.options(&Array::on_device);
  options.tune = false;
  attention(ctx_, q(&Array::on_device), forward.k.on_device(), forward.v.on_device(),
            forward.out.on_device(), options);
  keep_result(forward.out);
  keep_result(*forward.logsumexp);
}

/// The queries that keep no key and have no sink.
void AttentionBackwardArrays::fill_idle_queries(double value) {
  const bool has_own_rows = !call_.shares_queries && call_.forward.q.repeated == 0;
  const AttentionOptions options = forward.options(&Array::initial);
  const reference::AttentionInputs sources = reference::attention_inputs(
      q(&Array::initial), forward.k.initial(), forward.v.initial(), options);
  for (const Dims& row : detail::every_index(forward.logsumexp->initial().shape())) {
    if (reference::read(forward.logsumexp->initial(), row).real() != -HUGE_VAL) continue;
    // All its scores may have overflowed.
    if (!reference::terms_of(sources, options, detail::joined(row, {0})).empty()) continue;
    write(dout.initial(), detail::joined(row, {0}), value);
    if (has_own_rows) write(forward.q.initial(), detail::joined(row, {0}), value);
    if (dlogsumexp) write(dlogsumexp->initial(), row, value);
  }
}

AttentionGradients AttentionBackwardArrays::gradients(View (Array::*side)()) {
  const auto view = [side](const std::unique_ptr<Array>& array) {
    return array ? std::optional{((*array).*side)()} : std::nullopt;
  };
  return {view(dq),     view(dk),         view(dv),        view(dmask),
          view(dsinks), view(dlogsumexp), call_.accumulate};
}

std::vector<Output> AttentionBackwardArrays::outputs() {
  constexpr auto host = &Array::initial;
  const reference::ExpectedAttentionGradients expected = reference::attention_backward(
      q(host), forward.k.initial(), forward.v.initial(), forward.out.initial(), dout.initial(),
      gradients(host), forward.options(host));
  std::vector<Output> all{{dq.get(), expected.dq},
                          {dk.get(), expected.dk},
                          {dv.get(), expected.dv},
                          {dmask.get(), expected.dmask},
                          {dsinks.get(), expected.dsinks}};
  std::erase_if(all, [](const Output& output) { return output.array == nullptr; });
  if (call_.exact == Exact::no) return all;
  for (Output& output : all) {
    for (reference::Expected& one : output.expected) {
      one = reference::exactly(one.value, output.array->initial().dtype());
    }
  }
  return all;
}

void AttentionBackwardArrays::run() {
  constexpr auto device = &Array::on_device;
  attention_backward(ctx_, q(device), forward.k.on_device(), forward.v.on_device(),
                     forward.out.on_device(), dout.on_device(), gradients(device),
                     forward.options(device));
}

std::vector<Array*> AttentionBackwardArrays::inputs() {
  std::vector<Array*> all = forward.inputs();
  all.insert(all.end(), {&forward.out, forward.logsumexp.get(), &dout, dlogsumexp.get()});
  return all;
}

std::string AttentionBackwardArrays::text() const {
  std::string text =
      forward.text() + fmt::format("\n  deterministic {}, accumulate {}, shares queries {}",
                                   call_.forward.options.deterministic, call_.accumulate,
                                   call_.shares_queries);
  for (const auto& [name, array] : {std::pair{"dq", dq.get()},
                                    {"dk", dk.get()},
                                    {"dv", dv.get()},
                                    {"dmask", dmask.get()},
                                    {"dsinks", dsinks.get()},
                                    {"dlogsumexp", dlogsumexp.get()}}) {
    if (array != nullptr) text += fmt::format("\n  {} {}", name, array->text());
  }
  return text;
}

std::vector<Way> AttentionBackwardTest::backward_ways(const detail::Call& call, bool may_compile) {
  using namespace detail;
  std::vector<Way> ways = ways_for(call, may_compile);
  if (std::ranges::count(ways, "plain", &Way::candidate) == 0) return ways;
  ContextState& state = ContextState::of(ctx());
  const DeviceScope scope{state.backend()};
  const std::shared_ptr<Problem> problem = call.problem->clone();
  problem->workspace_limit = ctx().workspace_limit();
  std::vector<Decision> decisions;
  Choice choice{"plain"};
  Planner{state.backend(), choice, &decisions}.plan(*problem);
  const std::vector<Decision>& parts = decisions.at(0).parts;
  const auto is_kernels = [](const Decision& part) {
    const auto* const backward = dynamic_cast<const AttentionBackwardProblem*>(part.problem.get());
    return backward != nullptr && backward->is_plain();
  };
  const auto first = std::ranges::find_if(parts, is_kernels);
  if (first == parts.end()) return ways;
  for (const Candidate& kernel : state.backend().candidates(*first->problem)) {
    if (kernel.name == "cudnn") continue;
    std::vector<std::string> variants = Planner{state.backend()}.variants(kernel, *first->problem);
    if (kernel.name != first->candidate) variants.emplace_back();
    for (const std::string& variant : variants) {
      choice.parts.clear();
      for (const Decision& part : parts) {
        choice.parts.push_back(is_kernels(part) ? Choice{std::string{kernel.name}, variant}
                                                : Choice{});
      }
      const PlanPtr plan = Planner{state.backend(), choice}.plan(*problem).plan;
      const auto run = [&state, call, plan](std::byte* workspace) {
        AnyArguments arguments = call.arguments;
        arguments.workspace = workspace;
        Submission{state}.run(*call.problem, plan, arguments);
      };
      if (plan) ways.push_back({to_text(choice), plan, run});
    }
  }
  return ways;
}

void AttentionBackwardTest::conform(const AttentionBackwardCase& call) {
  if (!can_go_on()) return;
  AttentionBackwardArrays arrays{ctx(), call};
  SCOPED_TRACE(arrays.text());
  const std::vector<Output> outputs = arrays.outputs();
  detail::Call ran;
  verify(outputs, "one-shot", [&] { ran = watched(ctx(), [&] { arrays.run(); }); });
  for (const Way& way :
       can_go_on() ? backward_ways(ran, call.forward.may_compile) : std::vector<Way>{}) {
    GuardedWorkspace workspace{ctx(), way.plan->workspace_bytes(), 0};
    verify_way(way, outputs, [&] { way.run(static_cast<std::byte*>(workspace.view().data())); });
    if (!can_go_on()) return;
    EXPECT_TRUE(workspace.guards_are_intact()) << way.plan->name() << " overran its workspace";
  }
  if (can_go_on()) expect_unchanged(arrays.inputs());
}

}  // namespace gemmet::test
