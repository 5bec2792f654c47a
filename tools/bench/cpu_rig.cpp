// The CPU: OpenBLAS for products and oneDNN for convolutions and layers.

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
  if (product.has_wide_out) throw Unsupported("OpenBLAS has no 16-bit products");
  const blas::Multiply multiply = blas::multiplier(workload.dtype);
  const auto operation = [is_complex = detail::is_complex(workload.dtype)](char trans) {
    if (trans == 'N') return blas::Operation::none;
    return trans == 'C' && is_complex ? blas::Operation::conjugate_transpose
                                      : blas::Operation::transpose;
  };
  const auto run = [=](const Operands& operands) {
    blas::restore_threads();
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
                product.adds_out ? listed_beta : 0,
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

  double budget_seconds() const override { return 0.25; }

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
