#include "bench/operands.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "bench/layers.hpp"
#include "bench/routines.hpp"
#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/integers.hpp"
#include "ops/conv.hpp"
#include "ops/matmul.hpp"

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

/// The system would promise more memory than it has, and end the process when that is touched.
void require_host_memory(std::size_t bytes) {
  const auto installed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (bytes < installed / 4 * 3) return;
  throw OutOfMemory(fmt::format("the operands take {} bytes of the host's {}", bytes, installed));
}

std::size_t bytes_for(const Layout& layout, std::int64_t offset) {
  // With room for a routine's offset.
  return round_up(layout.span_bytes(), Allocator::alignment) +
         (offset > 0 ? Allocator::alignment : 0);
}

/// Hands out the parts of a tensor's memory one after another.
class Carver {
 public:
  Carver(Tensor& memory, std::int64_t shift) : memory_(memory), shift_(shift) {}
  View take(const Layout& layout) {
    const std::size_t offset = std::exchange(used_, used_ + bytes_for(layout, shift_));
    return {memory_.device(), static_cast<std::byte*>(memory_.data()) + offset,
            memory_.layout().span_bytes() - offset, layout,
            layout.element_count() > 0 ? shift_ : 0};
  }

 private:
  Tensor& memory_;
  std::int64_t shift_;
  std::size_t used_ = 0;
};

bool has_residual(const Workload& workload) {
  const auto* const routine = std::get_if<Routine>(&workload.shape);
  return routine != nullptr ? routine->reads_out() : workload.epilogue.residual;
}

Operands carve(const Workload& workload, const WorkloadLayouts& layouts, Carver& inputs,
               const View& out) {
  Operands operands{inputs.take(layouts.a), inputs.take(layouts.b), std::nullopt, std::nullopt,
                    out};
  if (workload.epilogue.bias) operands.bias = inputs.take(layouts.bias);
  if (has_residual(workload)) operands.residual = inputs.take(layouts.out);
  if (const auto* const product = std::get_if<Product>(&workload.shape)) {
    if (product->trans_a == 'C') operands.a = operands.a.conj();
    if (product->trans_b == 'C') operands.b = operands.b.conj();
  }
  return operands;
}

}  // namespace

void run(Context& ctx, const Workload& workload, const Operands& operands) {
  if (const auto* const routine = std::get_if<Routine>(&workload.shape)) {
    return run(ctx, *routine, operands);
  }
  if (const auto* const layer = std::get_if<Layer>(&workload.shape))
    return run(ctx, *layer, operands);
  with_options(
      workload, operands,
      [&](const MatmulOptions& options) {
        matmul(ctx, operands.a, operands.b, operands.out, options);
      },
      [&](const ConvOptions& options) {
        conv(ctx, operands.a, operands.b, operands.out, options);
      });
}

detail::Call reduce(Context& ctx, const Workload& workload, const Operands& operands) {
  const detail::ContextState& state = detail::ContextState::of(ctx);
  return with_options(
      workload, operands,
      [&](const MatmulOptions& options) {
        return check_matmul(state, operands.a, operands.b, operands.out, options);
      },
      [&](const ConvOptions& options) {
        return check_conv(state, operands.a, operands.b, operands.out, options);
      });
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
  const std::size_t input_bytes = bytes_for(layouts.a, offset) + bytes_for(layouts.b, offset) +
                                  bytes_for(layouts.bias, offset) +
                                  (has_residual(workload) ? out_bytes : 0) + Allocator::alignment;
  const std::size_t count = std::min(most_sets, 1 + (2 * cache_bytes_ / (input_bytes + out_bytes)));
  const bool is_on_host = ctx_.device() == Device::cpu();
  require_host_memory(count * (input_bytes + (is_on_host ? out_bytes : 0)));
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
    if (routine != nullptr && set.residual) ctx_.copy(*set.residual, set.out);
  }
  return {workload, std::move(sets), on_host};
}

}  // namespace gemmet::tools
