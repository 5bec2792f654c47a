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

/// Uniform in -1 to 1, or -8 to 8 for integers. The values repeat with a prime period, which no
/// matrix's stride shares.
template <class Real>
void fill_randomly(void* data, std::size_t bytes) {
  constexpr std::size_t period = 1'000'003;
  const std::span values{static_cast<Real*>(data), bytes / sizeof(Real)};
  std::mt19937 generator{1};  // Every run times the same data.
  std::uniform_real_distribution<float> uniform{-1, 1};
  for (Real& value : values.first(std::min(period, values.size()))) {
    value = static_cast<Real>(uniform(generator) * (std::is_integral_v<Real> ? 8 : 1));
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

Operands carve(const Workload& workload, const WorkloadLayouts& layouts,
               const std::function<View(const Layout&)>& take, const View& out) {
  Operands operands{take(layouts.a), take(layouts.b), std::nullopt, std::nullopt, out};
  if (workload.epilogue.bias) operands.bias = take(layouts.bias);
  if (workload.epilogue.residual) operands.residual = take(layouts.residual.value_or(layouts.out));
  if (reads_out(workload)) operands.initial = take(layouts.out);
  if (layouts.a_scale) operands.a_scale = take(*layouts.a_scale);
  if (layouts.b_scale) operands.b_scale = take(*layouts.b_scale);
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

/// The same with no memory. It adds the bytes of the inputs to `bytes`, by dtype.
Operands carve_nowhere(Device device, const Workload& workload, std::map<DType, std::size_t>& bytes,
                       std::int64_t shift) {
  const WorkloadLayouts layouts = layouts_of(workload);
  Carver nowhere{device, reinterpret_cast<void*>(Allocator::alignment), shift};
  const auto take = [&](const Layout& layout) {
    bytes[layout.dtype()] += bytes_for(layout, shift);
    return nowhere.take(layout);
  };
  return carve(workload, layouts, take, nowhere.take(layouts.out));
}

/// Takes each operand from the memory of its dtype.
std::function<View(const Layout&)> carver_of(std::map<DType, Tensor>& memories,
                                             std::int64_t shift) {
  std::map<DType, Carver> carvers;
  for (auto& [dtype, memory] : memories) carvers.try_emplace(dtype, memory, shift);
  return
      [carvers](const Layout& layout) mutable { return carvers.at(layout.dtype()).take(layout); };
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
  } else {
    precision = std::get<Product>(workload.shape).precision;
  }
  if (auto* const own = std::get_if<MatmulOptions>(&options)) {
    own->a_scale = operands.a_scale;
    own->b_scale = operands.b_scale;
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
  std::map<DType, std::size_t> bytes;
  return reduce(ctx, workload, carve_nowhere(ctx.device(), workload, bytes, 0));
}

void OperandPool::grow_inputs(DType dtype, std::size_t bytes) {
  bytes += Allocator::alignment;
  if (host_inputs_[dtype].layout().span_bytes() >= bytes) return;
  host_inputs_[dtype] = {};
  device_inputs_[dtype] = {};
  bytes = round_up(bytes, std::size_t{64} << 20U);
  Tensor values = host_.empty(dtype, {bytes / static_cast<std::size_t>(detail::bytes_of(dtype))});
  switch (detail::real_part_of(dtype)) {
    case DType::f16: fill_randomly<Float16>(values.data(), bytes); break;
    case DType::bf16: fill_randomly<BFloat16>(values.data(), bytes); break;
    case DType::f32: fill_randomly<float>(values.data(), bytes); break;
    case DType::f8_e4m3: fill_randomly<Float8E4M3>(values.data(), bytes); break;
    case DType::f8_e5m2: fill_randomly<Float8E5M2>(values.data(), bytes); break;
    case DType::i8: fill_randomly<std::int8_t>(values.data(), bytes); break;
    default: fill_randomly<double>(values.data(), bytes);
  }
  if (ctx_.device() != Device::cpu()) device_inputs_[dtype] = ctx_.upload(values);
  host_inputs_[dtype] = std::move(values);
}

Trial OperandPool::trial_for(const Workload& workload) {
  const WorkloadLayouts layouts = layouts_of(workload);
  const auto* const routine = std::get_if<Routine>(&workload.shape);
  const std::int64_t offset = routine != nullptr ? routine->offset : 0;
  const std::size_t out_bytes = bytes_for(layouts.out, offset);
  std::map<DType, std::size_t> needs;
  carve_nowhere(ctx_.device(), workload, needs, offset);
  for (auto* inputs : {&host_inputs_, &device_inputs_}) {
    std::erase_if(*inputs, [&](const auto& held) { return !needs.contains(held.first); });
  }
  std::size_t input_bytes = Allocator::alignment;
  std::size_t held_bytes = 0;
  for (const auto& [dtype, bytes] : needs) {
    input_bytes += bytes;
    held_bytes += host_inputs_[dtype].layout().span_bytes();
  }
  const std::size_t cache_bytes = detail::ContextState::of(ctx_).backend().traits().cache_bytes;
  const std::size_t count = std::min(most_sets, 1 + (2 * cache_bytes / (input_bytes + out_bytes)));
  const bool is_on_host = ctx_.device() == Device::cpu();
  require_host_memory(count * (input_bytes + (is_on_host ? out_bytes : 0)),
                      held_bytes + (is_on_host ? outputs_.layout().span_bytes() : 0));
  if (outputs_.layout().span_bytes() < count * out_bytes || outputs_.device() != ctx_.device()) {
    outputs_ = {};
    outputs_ = ctx_.empty(DType::u8, {count * out_bytes});
  }
  for (const auto& [dtype, bytes] : needs) grow_inputs(dtype, count * bytes);

  const auto inputs = carver_of(is_on_host ? host_inputs_ : device_inputs_, offset);
  Carver outputs{outputs_, offset};
  std::vector<Operands> sets;
  sets.reserve(count);
  while (sets.size() < count) {
    sets.push_back(carve(workload, layouts, inputs, outputs.take(layouts.out)));
  }
  Operands on_host = carve(workload, layouts, carver_of(host_inputs_, offset), sets.front().out);
  if (routine != nullptr && routine->name == Routine::Name::trsm) {
    // A random triangle is too ill-conditioned to check, so a diagonal of ones is made to dominate.
    host_special_ = host_.upload(on_host.a);
    const View elements = host_special_.t().reshape({-1});
    blas::scal(host_, 1 / static_cast<double>(routine->m), elements);
    fill(host_, 1, elements.slice(0, 0, routine->m * routine->m, routine->m + 1));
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
