// The CPU: a wall clock, OpenBLAS for products and oneDNN for convolutions and layers.

#include <unistd.h>

#include <chrono>

#include "bench/layers.hpp"
#include "bench/rig.hpp"
#include "bench/routines.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "vendor/onednn.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::tools {
namespace {

namespace blas = vendor::openblas;
using vendor::onednn::Format;
using vendor::onednn::Primitive;

Baseline openblas_baseline(const Workload& workload, const Product& product) {
  if (std::max({product.n, product.k, product.a_leading(), product.b_leading(),
                product.c_leading()}) > detail::int32_limit) {
    throw Unsupported("OpenBLAS counts in 32 bits");
  }
  const blas::Multiply multiply = blas::multiplier(workload.dtype);
  const auto operation = [is_complex = detail::is_complex(workload.dtype)](char trans) {
    if (trans == 'N') return blas::Operation::none;
    return trans == 'C' && is_complex ? blas::Operation::conjugate_transpose
                                      : blas::Operation::transpose;
  };
  const auto run = [=](const Operands& operands) {
    for (std::int64_t index = 0; index < product.batch; ++index) {
      const auto matrix = [&](const ConstView& view) {
        return detail::bytes_at(view) +
               (index * view.strides()[0] * detail::bytes_of(view.dtype()));
      };
      multiply({product.m,
                product.n,
                product.k,
                1,
                {matrix(operands.a), operation(product.trans_a), product.a_leading()},
                {matrix(operands.b), operation(product.trans_b), product.b_leading()},
                0,
                matrix(operands.out),
                product.c_leading()});
    }
  };
  return {"OpenBLAS", run, workload.epilogue == Epilogue{}};
}

/// oneDNN as its manual has it: let it choose formats, and reorder what is not in them.
class OnednnConvolution {
 public:
  /// `reorders_images` lets it choose the images' formats too, and not only the filter's.
  OnednnConvolution(Context& ctx, const Operands& operands, const Convolution& conv,
                    bool reorders_images)
      : x_(operands.a),
        w_(grouped(operands.b, conv.groups)),
        y_(operands.out),
        primitive_(Primitive::convolution(
            {reorders_images ? x_.open : x_.given,
             w_.open,
             operands.bias ? std::optional{Staged{*operands.bias}.given} : std::nullopt,
             reorders_images ? y_.open : y_.given,
             {conv.stride_h, conv.stride_w},
             {conv.dilation_h, conv.dilation_w},
             {conv.pad_h, conv.pad_w},
             {conv.pad_h, conv.pad_w}})),
        scratch_(ctx.empty(DType::u8, {primitive_.scratch_bytes()})) {
    x_.stage(ctx, x_.given, primitive_.source());
    w_.stage(ctx, w_.given, primitive_.weights());
    y_.stage(ctx, primitive_.destination(), y_.given);
  }

  void run(const Operands& operands) {
    primitive_.execute({x_.read(operands.a.data()), w_.read(operands.b.data()),
                        operands.bias ? operands.bias->data() : nullptr,
                        y_.reorder ? y_.buffer.data() : operands.out.data(), scratch_.data()});
    if (y_.reorder) {
      y_.reorder->execute({.source = y_.buffer.data(), .destination = operands.out.data()});
    }
  }

 private:
  struct Staged {
    explicit Staged(const ConstView& view)
        : given(view.dtype(), view.shape(), view.strides()),
          open(view.dtype(), view.shape(), std::nullopt) {}

    void stage(Context& ctx, const Format& from, const Format& to) {
      if (from == to) return;
      reorder = Primitive::reorder(from, to);
      buffer = ctx.empty(DType::u8, {std::max(from.bytes(), to.bytes())});
    }

    const void* read(const void* data) {
      if (!reorder) return data;
      reorder->execute({.source = data, .destination = buffer.data()});
      return buffer.data();
    }

    Format given;
    Format open;
    std::optional<Primitive> reorder;
    Tensor buffer;
  };

  static ConstView grouped(const ConstView& w, std::int64_t groups) {
    return groups == 1 ? w : w.reshape({groups, -1, w.shape()[1], w.shape()[2], w.shape()[3]});
  }

  Staged x_;
  Staged w_;
  Staged y_;
  Primitive primitive_;
  Tensor scratch_;
};

class CpuRig final : public Rig {
 public:
  explicit CpuRig(Context& ctx) : ctx_(ctx) {}

  std::size_t cache_bytes() const override {
    // Servers report the sum over all their dies, of which a thread reaches one.
    constexpr long most = 32L << 20U;
    const long reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
    return static_cast<std::size_t>(reported > 0 ? std::min(reported, most) : most);
  }

  double budget_seconds() const override { return 0.25; }

  std::function<double()> record(std::function<void()> work) override {
    return [work = std::move(work)] {
      const auto start = std::chrono::steady_clock::now();
      work();
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
  }

  Baseline baseline(const Trial& trial) override {
    const Workload& workload = trial.workload;
    if (std::holds_alternative<Routine>(workload.shape)) return openblas_routine(workload);
    if (std::holds_alternative<Layer>(workload.shape)) return onednn_layer(ctx_, trial);
    if (const auto* const product = std::get_if<Product>(&workload.shape)) {
      return openblas_baseline(workload, *product);
    }
    // Neither way of using oneDNN is always the faster.
    std::vector<Contender> ways;
    for (const bool reorders_images : {true, false}) {
      try {
        const auto way = std::make_shared<OnednnConvolution>(
            ctx_, trial.sets.front(), std::get<Convolution>(workload.shape), reorders_images);
        ways.emplace_back([way](const Operands& operands) { way->run(operands); });
      } catch (const Unsupported&) {
        if (!reorders_images && ways.empty()) throw;
      }
    }
    return {"oneDNN", ways.front(), workload.epilogue == Epilogue{.bias = workload.epilogue.bias},
            ways.size() > 1 ? ways.back() : nullptr};
  }

 private:
  Context& ctx_;
};

}  // namespace

std::unique_ptr<Rig> make_cpu_rig(Context& ctx) { return std::make_unique<CpuRig>(ctx); }

}  // namespace gemmet::tools
