// matmul by packed weights, whether listed or recorded.

#include "core/strides.hpp"
#include "families/fused_product.hpp"
#include "families/gemm.hpp"
#include "families/packed_matmul.hpp"
#include "families/packed_operand.hpp"
#include "lists/csv_record.hpp"
#include "ops/packed_matmul.hpp"
#include "plan/problem_text.hpp"
#include "reference/fused_matmul.hpp"

namespace gemmet::tools {
namespace {

using detail::FusedMatmulProblem;
using detail::PackedMatmulProblem;

/// The dense problem gives all but the weights, whose b and gate repeat one element.
class PackedProduct final : public FusedProduct {
 public:
  /// `record` is empty for a listed one.
  PackedProduct(const FusedMatmulProblem& dense, PackedOperand weights,
                std::optional<PackedOperand> gate_weights, std::string record)
      : FusedProduct(dense, record.empty()),
        weights_(std::move(weights)),
        gate_(std::move(gate_weights)),
        record_(std::move(record)) {}

  std::span<const DType> dtypes() const override { return std::span{floating_dtypes}.first(3); }
  std::string_view name() const override { return "packed_matmul"; }

  std::string summary() const override {
    return fmt::format("{}x{}x{} {}{}{}", rows(), given().out.size(-1), given().a.size(-1),
                       weights_.summary(), given().norm == detail::NormKind::none ? "" : " norm",
                       gate_ ? " gate" : "");
  }

  Fields fields() const override {
    Fields all{{"rows", rows()},
               {"n", given().out.size(-1)},
               {"k", given().a.size(-1)},
               {"norm", std::string{norm_name()}},
               {"gate", gate_.has_value()}};
    std::ranges::move(weights_.fields(), std::back_inserter(all));
    if (!record_.empty()) all.push_back({"call", record_});
    return all;
  }

  std::optional<double> bytes_moved() const override {
    // From here on, arithmetic bounds it.
    if (rows() > 64) return std::nullopt;
    return FusedProduct::bytes_moved().value_or(0) + static_cast<double>(packed_bytes());
  }

  OperandSpecs operands() const override {
    OperandSpecs specs = FusedProduct::operands();
    specs.packed_bytes = packed_bytes();
    return specs;
  }

  std::vector<PackedWeights> packed_weights(Context& ctx) const override {
    std::vector all{weights_.on(ctx)};
    if (gate_) all.push_back(gate_->on(ctx));
    return all;
  }

  detail::Call reduce(Context& ctx, const Operands& operands) const override {
    const detail::PackedOperands packed =
        operands.packed.empty()
            ? weights_.without_data(ctx.device(), gate_ ? &*gate_ : nullptr)
            : detail::PackedOperands{operands.packed[0], "b", options_for(operands).packed_gate};
    detail::Call call = check_packed_matmul(detail::ContextState::of(ctx), operands[a], packed,
                                            operands.out, options_for(operands));
    // A record may ask for a plan that takes any scalars, which takes these too.
    if (!record_.empty() && call.problem) {
      static_cast<PackedMatmulProblem&>(*call.problem).epilogue = given().epilogue;
    }
    return call;
  }

  void run(Context& ctx, const Operands& operands) const override {
    if (!record_.empty()) return submit(detail::ContextState::of(ctx), reduce(ctx, operands));
    matmul(ctx, operands[a], operands.packed[0], operands.out, options_for(operands));
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    const auto weights_of = [&](const PackedOperand& packed) -> reference::FusedMatmul::Weights {
      return [row = packed.weights(index[-1], on_host.out.device(), dtype)](std::int64_t) {
        return std::span{row};
      };
    };
    return reference::FusedMatmul{
        on_host[a], weights_of(weights_), gate_ ? weights_of(*gate_) : nullptr,
        on_host.initial.value_or(on_host.out), options_for(on_host)}(index);
  }

  /// The same weights unpacked to the rows' dtype, with a copy for each set of operands.
  Baseline baseline(Rig& rig, const Trial& trial) const override {
    Context& ctx = rig.context();
    const std::vector<PackedWeights>& packed = trial.sets.front().packed;
    const auto copies = std::make_shared<std::map<const void*, Tensor>>();
    const Dims shape = detail::joined({packed.size()}, packed[0].shape());
    Tensor first = ctx.empty(dtype, shape);
    for (int i = 0; i < shape[0]; ++i) unpack_weights(ctx, packed[i], first.select(0, i));
    for (const Operands& set : trial.sets) (*copies)[set.out.data()] = ctx.upload(first);
    const auto dense = [copies](const Operands& operands, int matrix) {
      return copies->at(operands.out.data()).select(0, matrix).t();
    };
    if (rig.is(DeviceKind::cuda) && record_.empty() && !gate_ &&
        given().norm == detail::NormKind::none) {
      const Gemm gemm{{.m = shape[1], .n = rows(), .k = shape[2], .trans_a = 'T'}, dtype, epilogue};
      Baseline vendors = gemm.baseline(rig, trial);
      for (Contender* const way : {&vendors.run, &vendors.alternative}) {
        if (!*way) continue;
        // BLAS computes a row-major out as its transpose.
        *way = [multiply = *way, dense](Operands operands) {
          operands.inputs[b] = std::exchange(operands.inputs[a], dense(operands, 0).t());
          multiply(operands);
        };
      }
      return vendors;
    }
    const auto multiply = [this, &ctx, dense](const Operands& operands) {
      MatmulOptions options = call_on(operands).second;
      if (gate_) options.gate = dense(operands, 1);
      matmul(ctx, operands[a], dense(operands, 0), operands.out, options);
    };
    return {"gemmet on dense weights", multiply};
  }

 private:
  std::int64_t rows() const { return detail::count_of(given().a.shape) / given().a.size(-1); }
  std::size_t packed_bytes() const {
    return weights_.size_bytes() + (gate_ ? gate_->size_bytes() : 0);
  }

  MatmulOptions options_for(const Operands& operands) const {
    MatmulOptions options = call_on(operands).second;
    options.gate.reset();
    if (operands.packed.size() > 1) options.packed_gate = &operands.packed[1];
    return options;
  }

  PackedOperand weights_;
  std::optional<PackedOperand> gate_;
  std::string record_;
};

/// Gives `dense` weights of the right shape that take no memory.
void drop_weights(FusedMatmulProblem& dense, bool has_gate) {
  dense.b = dense.a;
  dense.b.shape = {dense.a.size(-1), dense.out.size(-1)};
  dense.b.strides = {0, 0};
  dense.gate = has_gate ? dense.b : detail::Operand{};
  dense.gating = has_gate ? detail::Gating::apart : detail::Gating::none;
}

}  // namespace

std::shared_ptr<Workload> listed_packed_product(FusedMatmulProblem dense, const CsvRow& row) {
  if (dense.gating > detail::Gating::apart) detail::refuse("gate", "is apart for packed weights");
  drop_weights(dense, dense.gate.present);
  const Dims shape{dense.out.size(-1), dense.a.size(-1)};
  std::optional<PackedOperand> gate;
  if (dense.gate) gate.emplace(row, shape, 1);
  return std::make_shared<PackedProduct>(dense, PackedOperand{row, shape}, gate, "");
}

std::shared_ptr<TunableWorkload> recorded_packed_product(const detail::Problem& problem) {
  const auto* const packed = problem.as<PackedMatmulProblem>();
  if (packed == nullptr) return nullptr;
  if (!packed->a || !packed->out || packed->a.rank() < 2 || packed->out.rank() < 2) {
    detail::refuse("call", "needs a and out, of two dimensions or more");
  }
  FusedMatmulProblem dense;
  dense.named() = {.a = packed->a,
                   .bias = packed->bias,
                   .residual = packed->residual,
                   .out = packed->out,
                   .gate_bias = packed->gate_bias,
                   .norm_scale = packed->norm_scale,
                   .norm_bias = packed->norm_bias};
  dense.epilogue = packed->epilogue;
  dense.norm = packed->norm;
  dense.deterministic = packed->deterministic;
  dense.workspace_limit = packed->workspace_limit;
  drop_weights(dense, packed->gate.present);
  const Dims shape{dense.out.size(-1), dense.a.size(-1)};
  const detail::Packing& packing = packed->packing;
  std::optional<PackedOperand> gate;
  if (packed->gate) {
    gate.emplace(packing.gate_format, shape, packed->gate_order.present, 1,
                 packing.gate_differs ? 1 : 0);
  }
  return std::make_shared<PackedProduct>(
      dense, PackedOperand{packing.format, shape, packed->order.present}, gate,
      exact_text(problem));
}

}  // namespace gemmet::tools
