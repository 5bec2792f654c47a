#include "bench/operand_pool.hpp"

#include <algorithm>
#include <random>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "ops/call.hpp"
#include "runtime/backends.hpp"

namespace gemmet::tools {
namespace {

using detail::round_up;

constexpr std::size_t most_sets = 256;

/// The values repeat with a prime period, which no matrix's stride shares.
template <class Real>
void fill_randomly(void* data, std::size_t bytes, Values distribution) {
  constexpr std::size_t period = 1'000'003;
  const std::span values{static_cast<Real*>(data), bytes / sizeof(Real)};
  std::mt19937 generator{1};  // Every run times the same data.
  const float least = distribution == Values::positive ? 0.125F : -1;
  std::uniform_real_distribution<float> uniform{least, least + 2};
  for (Real& value : values.first(std::min(period, values.size()))) {
    value = static_cast<Real>(uniform(generator) * (std::is_integral_v<Real> ? 8 : 1));
  }
  for (std::size_t done = period; done < values.size(); done += period) {
    std::copy_n(values.begin(), std::min(period, values.size() - done),
                values.subspan(done).begin());
  }
}

auto* filler_for(DType dtype) {
  switch (detail::real_part_of(dtype)) {
    case DType::f16: return &fill_randomly<Float16>;
    case DType::bf16: return &fill_randomly<BFloat16>;
    case DType::f32: return &fill_randomly<float>;
    case DType::f8_e4m3: return &fill_randomly<Float8E4M3>;
    case DType::f8_e5m2: return &fill_randomly<Float8E5M2>;
    case DType::i8: return &fill_randomly<std::int8_t>;
    case DType::i32: return &fill_randomly<std::int32_t>;
    case DType::i64: return &fill_randomly<std::int64_t>;
    default: return &fill_randomly<double>;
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

BufferKey buffer_of(const OperandSpec& input) { return {input.layout.dtype(), input.values}; }

/// A bump allocator of operands.
class Arena {
 public:
  Arena(Device device, void* memory, std::int64_t offset)
      : device_(device), memory_(static_cast<std::byte*>(memory)), offset_(offset) {}
  Arena(Tensor& memory, std::int64_t offset) : Arena(memory.device(), memory.data(), offset) {}

  View take(const OperandSpec& spec) {
    const Layout& layout = spec.layout;
    const std::size_t bytes = bytes_for(layout, offset_);
    const View view{
        device_, std::exchange(memory_, memory_ + bytes), bytes, layout,
        static_cast<std::int64_t>(lead_of(layout, offset_)) / detail::bytes_of(layout.dtype())};
    return spec.conjugate ? view.conj() : view;
  }

 private:
  Device device_;
  std::byte* memory_;
  std::int64_t offset_;
};

using TakeInput = std::function<View(const OperandSpec&)>;

/// Takes each input from its buffer, after the last that it took.
TakeInput inputs_from(std::map<BufferKey, Tensor>& buffers, std::int64_t offset) {
  std::map<BufferKey, Arena> arenas;
  for (auto& [key, buffer] : buffers) arenas.try_emplace(key, buffer, offset);
  return [arenas](const OperandSpec& input) mutable {
    return arenas.at(buffer_of(input)).take(input);
  };
}

Operands operands_for(const OperandSpecs& specs, const TakeInput& take, const View& out) {
  Operands operands{{}, out};
  operands.inputs.reserve(specs.inputs.size());
  for (const std::optional<OperandSpec>& input : specs.inputs) {
    operands.inputs.push_back(input ? std::optional<ConstView>{take(*input)} : std::nullopt);
  }
  if (specs.initial) operands.initial = operands.inputs[*specs.initial];
  return operands;
}

}  // namespace

detail::Call reduce_without_data(Context& ctx, const TunableWorkload& workload) {
  const OperandSpecs specs = workload.operands();
  Arena nowhere{ctx.device(), reinterpret_cast<void*>(Allocator::alignment), specs.offset};
  const View out = nowhere.take(specs.out);
  const auto take = [&](const OperandSpec& input) { return nowhere.take(input); };
  return workload.reduce(ctx, operands_for(specs, take, out));
}

void dry_run(const TunableWorkload& workload) {
  Context host{Device::cpu(), {.tuning = {.enabled = false, .store = ""}}};
  try {
    reduce_without_data(host, workload);
  } catch (const OutOfMemory&) {
    return;  // It is a valid call. Its own row of the results reports the failure.
  }
}

void OperandPool::grow_inputs(BufferKey key, std::size_t bytes) {
  bytes += Allocator::alignment;
  if (host_inputs_[key].layout().span_bytes() >= bytes) return;
  host_inputs_[key] = {};
  device_inputs_[key] = {};
  bytes = round_up(bytes, std::size_t{64} << 20U);
  const auto [dtype, distribution] = key;
  Tensor values = host_.empty(dtype, {bytes / static_cast<std::size_t>(detail::bytes_of(dtype))});
  filler_for(dtype)(values.data(), bytes, distribution);
  if (ctx_.device() != Device::cpu()) device_inputs_[key] = ctx_.upload(values);
  host_inputs_[key] = std::move(values);
}

std::size_t OperandPool::reserve(const OperandSpecs& specs) {
  const std::size_t out_bytes = bytes_for(specs.out.layout, specs.offset);
  std::map<BufferKey, std::size_t> needs;
  for (const std::optional<OperandSpec>& input : specs.inputs) {
    if (input) needs[buffer_of(*input)] += bytes_for(input->layout, specs.offset);
  }
  for (auto* buffers : {&host_inputs_, &device_inputs_}) {
    std::erase_if(*buffers, [&](const auto& held) { return !needs.contains(held.first); });
  }
  std::size_t input_bytes = Allocator::alignment;
  std::size_t held_bytes = 0;
  for (const auto& [key, bytes] : needs) {
    input_bytes += bytes;
    held_bytes += host_inputs_[key].layout().span_bytes();
  }
  const std::size_t cache_bytes = detail::ContextState::of(ctx_).backend().traits().cache_bytes;
  const std::size_t count =
      std::min(most_sets, 1 + (2 * cache_bytes / (input_bytes + out_bytes + specs.packed_bytes)));
  const bool is_on_host = ctx_.device() == Device::cpu();
  require_host_memory((count * (input_bytes + (is_on_host ? out_bytes + specs.packed_bytes : 0))) +
                          specs.packed_bytes,
                      held_bytes + (is_on_host ? outputs_.layout().span_bytes() : 0));
  if (outputs_.layout().span_bytes() < count * out_bytes || outputs_.device() != ctx_.device()) {
    outputs_ = {};
    outputs_ = ctx_.empty(DType::u8, {count * out_bytes});
  }
  for (const auto& [key, bytes] : needs) grow_inputs(key, count * bytes);
  return count;
}

Trial OperandPool::trial_for(const Workload& workload) {
  const OperandSpecs specs = workload.operands();
  const std::size_t count = reserve(specs);
  const TakeInput take_input =
      inputs_from(ctx_.device() == Device::cpu() ? host_inputs_ : device_inputs_, specs.offset);
  Arena outputs{outputs_, specs.offset};
  std::vector<Operands> sets;
  sets.reserve(count);
  while (sets.size() < count) {
    sets.push_back(operands_for(specs, take_input, outputs.take(specs.out)));
  }
  sets.front().packed = workload.packed_weights(ctx_);
  for (Operands& set : std::span{sets}.subspan(1)) {
    for (const PackedWeights& weights : sets.front().packed) {
      set.packed.push_back(weights.copy_to(ctx_));
    }
  }
  Operands on_host = operands_for(specs, inputs_from(host_inputs_, specs.offset), sets.front().out);
  if (std::optional<ConditionedInput> input = workload.conditioned_input(host_, on_host)) {
    host_conditioned_ = std::move(input->values);
    device_conditioned_ = ctx_.upload(host_conditioned_);
    on_host.inputs[input->position] = host_conditioned_;
    for (Operands& set : sets) set.inputs[input->position] = device_conditioned_;
  }
  for (const Operands& set : sets) {
    if (set.initial) ctx_.copy(*set.initial, set.out);
  }
  return {std::move(sets), std::move(on_host)};
}

}  // namespace gemmet::tools
