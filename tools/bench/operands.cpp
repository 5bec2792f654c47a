#include "bench/operands.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "bench/layers.hpp"
#include "bench/routines.hpp"
#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "ops/conv.hpp"
#include "ops/matmul.hpp"
#include "runtime/backends.hpp"

namespace gemmet::tools {
namespace {

using detail::round_up;

constexpr std::size_t most_sets = 256;

/// Uniform in -1 to 1. The values repeat with a prime period, which no matrix's stride shares.
template <class Real>
void fill_randomly(void* data, std::size_t bytes) {
  constexpr std::size_t period = 1'000'003;
  const std::span values{static_cast<Real*>(data), bytes / sizeof(Real)};
  std::mt19937 generator{1};  // Every run times the same data.
  std::uniform_real_distribution<float> uniform{-1, 1};
  for (Real& value : values.first(std::min(period, values.size()))) {
    value = Real{uniform(generator)};
  }
  for (std::size_t done = period; done < values.size(); done += period) {
    std::copy_n(values.begin(), std::min(period, values.size() - done),
                values.subspan(done).begin());
  }
}

void require_host_memory(std::size_t bytes, std::size_t held) {
  const std::size_t spare = detail::backend_for(Device::cpu()).spare_bytes();
  if (bytes <= held || bytes - held <= spare) return;
  throw OutOfMemory(
      fmt::format("the operands take {} bytes, and the host can spare {}", bytes, spare + held));
}

/// The bytes from an aligned address to an operand's first element.
std::size_t lead_of(const Layout& layout, std::int64_t offset) {
  if (layout.element_count() == 0) return 0;
  const std::int64_t size = detail::bytes_of(layout.dtype());
  const auto below =
      static_cast<std::size_t>(-detail::reach_of(layout.shape(), layout.strides()).lowest * size);
  return round_up(below, Allocator::alignment) + (layout.alignment() % Layout::default_alignment) +
         static_cast<std::size_t>(offset * size);
}

std::size_t bytes_for(const Layout& layout, std::int64_t offset) {
  // So that the sum over a call's operands cannot wrap.
  if (layout.span_bytes() > std::size_t{1} << 58U) {
    throw OutOfMemory("no device holds these operands");
  }
  return round_up(lead_of(layout, offset) + layout.span_bytes(), Allocator::alignment);
}

/// Hands out the parts of some memory one after another.
class Carver {
 public:
  Carver(Device device, void* memory, std::int64_t shift)
      : device_(device), memory_(static_cast<std::byte*>(memory)), shift_(shift) {}
  Carver(Tensor& memory, std::int64_t shift) : Carver(memory.device(), memory.data(), shift) {}

  View take(const Layout& layout) {
    const std::size_t bytes = bytes_for(layout, shift_);
    return {device_, std::exchange(memory_, memory_ + bytes), bytes, layout,
            static_cast<std::int64_t>(lead_of(layout, shift_)) / detail::bytes_of(layout.dtype())};
  }

 private:
  Device device_;
  std::byte* memory_;
  std::int64_t shift_;
};

bool reads_out(const Workload& workload) {
  if (const auto* const routine = std::get_if<Routine>(&workload.shape)) {
    return routine->reads_out();
  }
  if (const auto* const product = std::get_if<Product>(&workload.shape)) return product->adds_out;
  const auto* const call = std::get_if<Recorded>(&workload.shape);
  return call != nullptr && call->problem().formula.beta != ScalarUse::none;
}

Operands carve(const Workload& workload, const WorkloadLayouts& layouts, Carver& inputs,
               const View& out) {
  Operands operands{inputs.take(layouts.a), inputs.take(layouts.b), std::nullopt, std::nullopt,
                    out};
  if (workload.epilogue.bias) operands.bias = inputs.take(layouts.bias);
  if (workload.epilogue.residual) {
    operands.residual = inputs.take(layouts.residual.value_or(layouts.out));
  }
  if (reads_out(workload)) operands.initial = inputs.take(layouts.out);
  if (const auto* const product = std::get_if<Product>(&workload.shape)) {
    if (product->trans_a == 'C') operands.a = operands.a.conj();
    if (product->trans_b == 'C') operands.b = operands.b.conj();
  }
  if (const auto* const call = std::get_if<Recorded>(&workload.shape)) {
    const detail::Problem problem = call->problem();
    if (problem.a.conjugate) operands.a = operands.a.conj();
    if (problem.b.conjugate) operands.b = operands.b.conj();
    if (problem.bias.conjugate && operands.bias) operands.bias = operands.bias->conj();
    if (problem.residual.conjugate && operands.residual) {
      operands.residual = operands.residual->conj();
    }
    if (problem.out.conjugate != out.is_conjugate()) operands.out = out.conj();
  }
  return operands;
}

}  // namespace

std::variant<MatmulOptions, ConvOptions> options_of(const Workload& workload,
                                                    const Operands& operands) {
  std::variant<MatmulOptions, ConvOptions> options;
  Activation activation = with_default_parameter(workload.epilogue.activation);
  Precision precision = Precision::strict;
  bool deterministic = true;
  if (const auto* const conv = std::get_if<Convolution>(&workload.shape)) {
    options = conv->options();
  } else if (const auto* const call = std::get_if<Recorded>(&workload.shape)) {
    const detail::Problem problem = call->problem();
    if (problem.kind == detail::Kind::conv) {
      const auto [stride, dilation, before, after] = lists_of(problem);
      options = ConvOptions{.stride = stride,
                            .padding = Padding::before_after(before, after),
                            .dilation = dilation,
                            .groups = problem.window.groups};
    }
    activation = problem.formula.activation;
    precision = problem.precision;
    deterministic = problem.deterministic;
  } else if (std::get<Product>(workload.shape).is_tf32) {
    precision = Precision::tf32;
  }
  std::visit(
      [&](auto& own) {
        own.beta = operands.initial ? listed_beta : 0;
        own.bias = operands.bias;
        own.residual = operands.residual;
        own.activation = activation;
        own.precision = precision;
        own.deterministic = deterministic;
      },
      options);
  return options;
}

void run(Context& ctx, const Workload& workload, const Operands& operands) {
  if (const auto* const routine = std::get_if<Routine>(&workload.shape)) {
    return run(ctx, *routine, operands);
  }
  if (const auto* const layer = std::get_if<Layer>(&workload.shape)) {
    return run(ctx, *layer, operands);
  }
  if (std::holds_alternative<Recorded>(workload.shape)) {
    return submit(detail::ContextState::of(ctx), reduce(ctx, workload, operands));
  }
  const auto options = options_of(workload, operands);
  if (const auto* const own = std::get_if<ConvOptions>(&options)) {
    return conv(ctx, operands.a, operands.b, operands.out, *own);
  }
  matmul(ctx, operands.a, operands.b, operands.out, std::get<MatmulOptions>(options));
}

detail::Call reduce(Context& ctx, const Workload& workload, const Operands& operands) {
  const detail::ContextState& state = detail::ContextState::of(ctx);
  const auto options = options_of(workload, operands);
  const auto* const own = std::get_if<ConvOptions>(&options);
  detail::Call call = own != nullptr ? check_conv(state, operands.a, operands.b, operands.out, *own)
                                     : check_matmul(state, operands.a, operands.b, operands.out,
                                                    std::get<MatmulOptions>(options));
  // A plan for any scalars takes these too.
  if (const auto* const recorded = std::get_if<Recorded>(&workload.shape)) {
    call.problem.formula = recorded->problem().formula;
  }
  return call;
}

detail::Call reduce_without_data(Context& ctx, const Workload& workload) {
  const WorkloadLayouts layouts = layouts_of(workload);
  Carver nowhere{ctx.device(), reinterpret_cast<void*>(Allocator::alignment), 0};
  const View out = nowhere.take(layouts.out);
  return reduce(ctx, workload, carve(workload, layouts, nowhere, out));
}

void OperandPool::grow_inputs(DType dtype, std::size_t bytes) {
  if (host_inputs_.dtype() == dtype && host_inputs_.layout().span_bytes() >= bytes) return;
  host_inputs_ = {};
  device_inputs_ = {};
  bytes = round_up(bytes, std::size_t{64} << 20U);
  Tensor values = host_.empty(dtype, {bytes / static_cast<std::size_t>(detail::bytes_of(dtype))});
  if (dtype == DType::f16) {
    fill_randomly<Float16>(values.data(), bytes);
  } else if (dtype == DType::bf16) {
    fill_randomly<BFloat16>(values.data(), bytes);
  } else if (dtype == DType::f32 || dtype == DType::c64) {
    fill_randomly<float>(values.data(), bytes);
  } else {
    fill_randomly<double>(values.data(), bytes);
  }
  if (ctx_.device() != Device::cpu()) device_inputs_ = ctx_.upload(values);
  host_inputs_ = std::move(values);
}

Trial OperandPool::trial_for(const Workload& workload) {
  const WorkloadLayouts layouts = layouts_of(workload);
  const auto* const routine = std::get_if<Routine>(&workload.shape);
  const std::int64_t offset = routine != nullptr ? routine->offset : 0;
  const std::size_t out_bytes = bytes_for(layouts.out, offset);
  const std::size_t input_bytes =
      bytes_for(layouts.a, offset) + bytes_for(layouts.b, offset) +
      bytes_for(layouts.bias, offset) +
      (workload.epilogue.residual ? bytes_for(layouts.residual.value_or(layouts.out), offset) : 0) +
      (reads_out(workload) ? out_bytes : 0) + Allocator::alignment;
  const std::size_t cache_bytes = detail::ContextState::of(ctx_).backend().traits().cache_bytes;
  const std::size_t count = std::min(most_sets, 1 + (2 * cache_bytes / (input_bytes + out_bytes)));
  const bool is_on_host = ctx_.device() == Device::cpu();
  require_host_memory(
      count * (input_bytes + (is_on_host ? out_bytes : 0)),
      host_inputs_.layout().span_bytes() + (is_on_host ? outputs_.layout().span_bytes() : 0));
  if (outputs_.layout().span_bytes() < count * out_bytes || outputs_.device() != ctx_.device()) {
    outputs_ = {};
    outputs_ = ctx_.empty(DType::u8, {count * out_bytes});
  }
  grow_inputs(workload.dtype, count * input_bytes);

  Carver inputs{is_on_host ? host_inputs_ : device_inputs_, offset};
  Carver outputs{outputs_, offset};
  std::vector<Operands> sets;
  sets.reserve(count);
  while (sets.size() < count) {
    sets.push_back(carve(workload, layouts, inputs, outputs.take(layouts.out)));
  }
  Carver host_inputs{host_inputs_, offset};
  Operands on_host = carve(workload, layouts, host_inputs, sets.front().out);
  if (routine != nullptr && routine->name == Routine::Name::trsm) {
    // A random triangle is too ill-conditioned to check, so the unit diagonal is made to dominate.
    host_special_ = host_.upload(on_host.a);
    blas::scal(host_, 1 / static_cast<double>(routine->m), host_special_.t().reshape({-1}));
    device_special_ = ctx_.upload(host_special_);
    on_host.a = host_special_;
    for (Operands& set : sets) set.a = device_special_;
  }
  const auto* const layer = std::get_if<Layer>(&workload.shape);
  if (layer != nullptr && layer->name == Layer::Name::batch_norm) {
    // A variance is positive, and cuDNN takes these in the accumulator's dtype.
    host_special_ = host_.empty(detail::accumulator_of(workload.dtype), on_host.b.shape());
    copy(host_, on_host.b, host_special_);
    activate(host_, host_special_, Activation::sigmoid(), host_special_);
    device_special_ = ctx_.upload(host_special_);
    on_host.b = host_special_;
    for (Operands& set : sets) set.b = device_special_;
  }
  for (const Operands& set : sets) {
    if (set.initial) ctx_.copy(*set.initial, set.out);
  }
  return {workload, std::move(sets), on_host};
}

}  // namespace gemmet::tools
