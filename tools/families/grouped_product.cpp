// grouped_matmul, by dense or packed weights, whether listed or recorded.

#include "families/grouped_product.hpp"

#include <map>

#include "bench/operand_pool.hpp"
#include "families/family.hpp"
#include "families/index_buffer.hpp"
#include "families/packed_operand.hpp"
#include "families/retype.hpp"
#include "families/trial_cache.hpp"
#include "lists/csv_record.hpp"
#include "ops/grouped_matmul.hpp"
#include "plan/problem_text.hpp"
#include "tune/grouped_oracle.hpp"

namespace gemmet::tools {
namespace {

using detail::GroupedMatmulProblem;
using detail::Operand;

class GroupedProduct final : public TunableWorkload {
 public:
  /// `packed` has the weights and then the gate, if they are packed, and then `problem` has
  /// neither. A listed one has no `record`, and gets its dtype and its epilogue from the
  /// workload's.
  GroupedProduct(const GroupedMatmulProblem& problem, std::vector<PackedOperand> packed,
                 std::string record)
      : TunableWorkload(problem.x.dtype, {problem.bias.present, problem.residual.present,
                                          problem.activation.kind()}),
        given_(problem),
        packed_(std::move(packed)),
        record_(std::move(record)) {}

  std::span<const DType> dtypes() const override {
    return std::span{floating_dtypes}.first(packed_.empty() ? 4 : 3);
  }
  bool takes_epilogue() const override { return true; }
  void check_call() const override { dry_run(*this); }
  std::size_t workspace_limit() const override { return given_.workspace_limit; }

  std::string_view name() const override { return "grouped_matmul"; }
  std::string summary() const override {
    const char* const order = given_.w.stride(1) == 1 ? "" : " kn";
    return fmt::format("{} of {}x{}x{}{}{}{}{}", given_.groups(), given_.rows(), n(), k(),
                       packed_.empty() ? order : ' ' + packed_[0].summary(),
                       stacks() > 1 ? " gate" : "", given_.take ? " take" : "",
                       given_.put ? " put" : "");
  }
  Fields fields() const override {
    Fields all{{"groups", given_.groups()},
               {"rows", given_.rows()},
               {"n", n()},
               {"k", k()},
               {"gate", stacks() > 1}};
    if (given_.take) all.push_back({"take", given_.x.size(0)});
    if (given_.put) all.push_back({"put", given_.out.size(0)});
    if (!packed_.empty()) std::ranges::move(packed_[0].fields(), std::back_inserter(all));
    if (!record_.empty()) all.push_back({"call", record_});
    return all;
  }
  std::optional<double> flop_count() const override {
    return 2.0 * stacks() * static_cast<double>(given_.rows()) * static_cast<double>(n()) *
           static_cast<double>(k());
  }
  /// Where groups have too few rows to keep the arithmetic busy. Empty ones do not count.
  std::optional<double> bytes_moved() const override {
    if (given_.rows() / 64 > given_.groups() || given_.groups() > 1 << 16) return std::nullopt;
    std::vector<std::int64_t> totals = detail::uneven_ends(given_.groups(), given_.rows());
    std::erase(totals, 0);
    const auto busy = std::ranges::unique(totals).begin() - totals.begin();
    const GroupedMatmulProblem own = problem();
    const double weights =
        distinct_bytes(own.w) + distinct_bytes(own.gate) + static_cast<double>(packed_bytes());
    return (weights * static_cast<double>(busy) / static_cast<double>(own.groups())) +
           distinct_bytes(own.x) + distinct_bytes(own.out) + distinct_bytes(own.residual);
  }

  OperandSpecs operands() const override {
    const GroupedMatmulProblem own = problem();
    const auto spec_of = [](const Operand& one) {
      return OperandSpec{Layout{one.dtype, one.shape, one.strides, one.alignment}};
    };
    OperandSpecs specs{.inputs = {}, .out = spec_of(own.out), .packed_bytes = packed_bytes()};
    specs.inputs.resize(own.operand_count());
    for (const Input input : {x, w, bias, gate, gate_bias, row_weights, residual}) {
      if (own.operand(input)) specs.inputs[input] = spec_of(own.operand(input));
    }
    specs.inputs[indices] = IndexBuffer{own}.spec();
    return specs;
  }

  std::optional<ConditionedInput> conditioned_input(Context& host,
                                                    const Operands& random) const override {
    reference_.clear();
    const auto memory_of = [this](std::size_t position) { return valid_indices(given_, position); };
    return ConditionedInput{indices, IndexBuffer{given_}.filled(host, random[indices], memory_of)};
  }

  std::vector<PackedWeights> packed_weights(Context& ctx) const override {
    std::vector<PackedWeights> all;
    all.reserve(packed_.size());
    for (const PackedOperand& stack : packed_) all.push_back(stack.on(ctx));
    return all;
  }

  void run(Context& ctx, const Operands& operands) const override {
    const auto [ends, options] = call_on(operands);
    if (packed_.empty()) {
      return grouped_matmul(ctx, operands[x], operands[w], ends, operands.out, options);
    }
    grouped_matmul(ctx, operands[x], operands.packed[0], ends, operands.out, options);
  }

  detail::Call reduce(Context& ctx, const Operands& operands) const override {
    const detail::ContextState& state = detail::ContextState::of(ctx);
    const auto [ends, options] = call_on(operands);
    if (packed_.empty()) {
      return check_grouped_matmul(state, operands[x], operands[w], ends, operands.out, options);
    }
    const detail::PackedOperands packed =
        operands.packed.empty()
            ? packed_[0].without_data(ctx.device(), stacks() > 1 ? &packed_[1] : nullptr)
            : detail::PackedOperands{operands.packed[0], "w", options.packed_gate};
    return check_grouped_matmul(state, operands[x], packed, ends, operands.out, options);
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    return reference_.get([&]() -> reference::GroupedMatmul {
      const auto [ends, options] = call_on(on_host);
      const Layout& out = on_host.out.layout();
      if (packed_.empty()) return {on_host[x], on_host[w], ends, out, options};
      const auto weights = [&](std::size_t at) -> reference::GroupedMatmul::Weights {
        if (at >= packed_.size()) return nullptr;
        return [this, at, device = on_host.out.device()](std::int64_t, std::int64_t column) {
          return packed_[at].weights(column, device, dtype);
        };
      };
      return {on_host[x], weights(0), weights(1), ends, out, options};
    })(index);
  }

  /// The products alone: rows are gathered and weights unpacked beforehand, and nothing is
  /// combined.
  Baseline baseline(Rig& rig, const Trial& trial) const override {
    Context& ctx = rig.context();
    struct Scratch {
      std::optional<Tensor> rows;
      std::optional<Tensor> out;
      std::vector<Tensor> stacks;
    };
    // Each set of operands has its own, which is known by the set's out.
    const auto scratch = std::make_shared<std::map<const void*, Scratch>>();
    const Operands& first = trial.sets.front();
    for (const Operands& set : trial.sets) {
      Scratch& own = (*scratch)[set.out.data()];
      if (const std::optional<ConstView> take = call_on(set).second.take) {
        gather(ctx, set[x], *take, own.rows.emplace(ctx.empty(dtype, {given_.rows(), k()})));
      }
      if (given_.put) own.out = ctx.empty(dtype, {given_.rows(), n()});
      for (std::size_t at = 0; at < packed_.size(); ++at) {
        Tensor& stack = own.stacks.emplace_back(ctx.empty(dtype, set.packed[at].shape()));
        if (&set == &first) {
          unpack_weights(ctx, set.packed[at], stack);
        } else {
          copy(ctx, scratch->at(first.out.data()).stacks[at], stack);
        }
      }
    }
    const auto factors_of = [scratch](const Operands& set) {
      Scratch& own = scratch->at(set.out.data());
      GroupedFactors factors{own.rows ? *own.rows : set[x], {}, own.out ? *own.out : set.out};
      for (const Tensor& stack : own.stacks) factors.stacks.push_back(stack.t());
      for (const Input dense : {w, gate}) {
        if (set.inputs[dense]) factors.stacks.push_back(set[dense]);
      }
      return factors;
    };
    Baseline loop = gemm_for_each_group(rig, trial, call_on(trial.on_host).first, factors_of);
    if (!packed_.empty()) loop.name += ", on dense weights";
    loop.is_complete =
        stacks() == 1 && !given_.take && !given_.combines() && epilogue == Epilogue{};
    return loop;
  }

 private:
  /// The family's positions. That of the ends has the buffer of all the indices.
  enum Input : std::uint8_t {
    x,
    w,
    indices,
    bias = GroupedMatmulProblem::position_of("bias"),
    gate,
    gate_bias,
    row_weights = GroupedMatmulProblem::position_of("row_weights"),
    residual,
  };

  std::int64_t n() const { return given_.out.size(1); }
  std::int64_t k() const { return given_.x.size(1); }
  int stacks() const { return given_.gate || packed_.size() > 1 ? 2 : 1; }
  std::size_t packed_bytes() const {
    std::size_t bytes = 0;
    for (const PackedOperand& stack : packed_) bytes += stack.size_bytes();
    return bytes;
  }

  GroupedMatmulProblem problem() const {
    GroupedMatmulProblem own = given_;
    if (record_.empty() && epilogue.residual) own.residual = own.out;
    if (record_.empty() && epilogue.bias) {
      own.bias = own.out;
      own.bias.shape[0] = own.groups();
      if (stacks() > 1) own.gate_bias = own.bias;
    }
    if (dtype == given_.x.dtype) return own;
    for_each_operand(own, [&](Operand& operand) {
      if (detail::is_floating(operand.dtype)) retype(operand, given_.x.dtype, dtype);
    });
    return own;
  }

  /// The ends and the options.
  std::pair<ConstView, GroupedMatmulOptions> call_on(const Operands& operands) const {
    const auto lists =
        IndexBuffer{given_}.views<detail::GroupedMatmulOperands>(operands.inputs[indices]);
    return {*lists.ends,
            {.bias = operands.inputs[bias],
             .activation =
                 record_.empty() ? with_default_parameter(epilogue.activation) : given_.activation,
             .gate = operands.inputs[gate],
             .gate_bias = operands.inputs[gate_bias],
             .packed_gate = operands.packed.size() > 1 ? &operands.packed[1] : nullptr,
             .take = lists.take,
             .put = lists.put,
             .row_weights = operands.inputs[row_weights],
             .residual = operands.inputs[residual]}};
  }

  GroupedMatmulProblem given_;
  std::vector<PackedOperand> packed_;
  std::string record_;
  TrialCache<reference::GroupedMatmul> reference_;
};

std::shared_ptr<Workload> read_grouped_product(const CsvRow& row) {
  const auto is_second = [&](std::string_view column, std::array<std::string_view, 2> names) {
    return !row.text(column).empty() && row.choice(column, names) == 1;
  };
  const auto operand = [](const Layout& layout) {
    Operand described;
    describe(described, layout, false, {});
    return described;
  };
  const std::int64_t groups = row.number("groups", 1);
  const std::int64_t rows = row.number("rows", 1);
  const std::int64_t n = row.number("n", 1);
  const std::int64_t k = row.number("k", 1);
  GroupedMatmulProblem problem;
  problem.workspace_limit = ContextOptions{}.workspace_limit;
  problem.x = operand({DType::f32, {row.number("take", 1, rows), k}});
  problem.out = operand({DType::f32, {row.number("put", 1, rows), n}});
  problem.ends = operand({DType::i32, {groups}});
  if (!row.text("take").empty()) problem.take = operand({DType::i32, {rows}});
  if (!row.text("put").empty()) {
    problem.put = operand({DType::i32, {rows}});
    problem.row_weights = operand({DType::f32, {rows}});
  }
  const bool has_gate = is_second("gate", {"none", "apart"});
  std::vector<PackedOperand> packed;
  if (lists_packed_weights(row)) {
    packed.emplace_back(row, Dims{groups, n, k});
    if (has_gate) packed.emplace_back(row, Dims{groups, n, k}, 1);
  } else {
    const Dims shape{groups, k, n};
    const Dims order = is_second("weights", {"nk", "kn"}) ? Dims{0, 1, 2} : Dims{0, 2, 1};
    problem.w = operand({DType::f32, shape, detail::dense_strides(shape, order)});
    if (has_gate) problem.gate = problem.w;
  }
  return std::make_shared<GroupedProduct>(problem, packed, "");
}

constexpr TableKind grouped_product_table{
    .needed = "groups,rows,n,k", .optional = "gate,weights,take,put,bits,group,zeros,scales,g_idx"};

}  // namespace

std::shared_ptr<TunableWorkload> recorded_grouped_product(const GroupedMatmulProblem& problem) {
  // Its sizes are read before the call is checked.
  if (problem.x.rank() != 2 || problem.out.rank() != 2 ||
      problem.w.rank() != (is_packed(problem) ? 2 : 3)) {
    detail::refuse("op", "grouped_matmul's x, w or out has the wrong number of dimensions");
  }
  GroupedMatmulProblem given = problem;
  std::vector<PackedOperand> packed;
  if (const detail::Packing& packing = problem.packing; packing.is_packed()) {
    const Dims shape{problem.groups(), problem.out.size(1), problem.x.size(1)};
    packed.emplace_back(packing.format, shape, problem.order.present);
    if (problem.gate) {
      packed.emplace_back(packing.gate_format, shape, problem.gate_order.present, 1,
                          packing.gate_differs ? 1 : 0);
    }
    given.w = given.gate = {};
  }
  return std::make_shared<GroupedProduct>(given, packed, exact_text(problem));
}

extern const Family grouped_product_family{grouped_product_table, read_grouped_product};

}  // namespace gemmet::tools
