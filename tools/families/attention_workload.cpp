// Attention, from a list or from a record. On a GPU its baseline is cuDNN's fused attention.

#include "families/attention_workload.hpp"

#include <algorithm>

#include "bench/operand_pool.hpp"
#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/strides.hpp"
#include "families/family.hpp"
#include "families/index_buffer.hpp"
#include "lists/csv_record.hpp"
#include "ops/attention.hpp"
#include "plan/planner.hpp"
#include "plan/problem_text.hpp"
#include "reference/attention.hpp"
#include "tune/attention_oracle.hpp"

namespace gemmet::tools {
namespace {

using detail::AttentionProblem;
using detail::Operand;

/// The positions of q, k, v, mask and sinks are the family's. `rest` is the IndexBuffer.
enum Input : std::uint8_t { q, k, v, mask, sinks, rest };

Layout layout_of(const Operand& operand) {
  return {operand.dtype, operand.shape, operand.strides, operand.alignment};
}

class Attention final : public TunableWorkload {
 public:
  /// `options` and `fields` say what the problem's sizes do not.
  Attention(const AttentionProblem& problem, std::string options, Fields fields)
      : TunableWorkload(problem.q.dtype),
        given_(problem),
        options_(std::move(options)),
        fields_(std::move(fields)) {}

  std::span<const DType> dtypes() const override { return std::span{floating_dtypes}.first(4); }
  void check_call() const override { dry_run(*this); }
  std::size_t workspace_limit() const override { return given_.workspace_limit; }

  std::string_view name() const override { return "attention"; }
  std::string summary() const override {
    const bool is_square = given_.value_size() == given_.head_size();
    return fmt::format("{} of {}/{}x{}x{}x{}{}{}", given_.sequences(), given_.query_heads(),
                       given_.key_heads(), given_.queries(), given_.keys(), given_.head_size(),
                       is_square ? "" : fmt::format("/{}", given_.value_size()), options_);
  }
  Fields fields() const override {
    const std::array<std::pair<std::string_view, std::int64_t>, 7> sizes{
        {{"n", given_.sequences()},
         {"heads", given_.query_heads()},
         {"key_heads", given_.key_heads()},
         {"queries", given_.queries()},
         {"keys", given_.keys()},
         {"head_size", given_.head_size()},
         {"value_size", given_.value_size()}}};
    Fields all;
    for (const auto& [key, size] : sizes) all.push_back({key, size});
    all.insert(all.end(), fields_.begin(), fields_.end());
    return all;
  }
  std::optional<double> flop_count() const override { return operation_count(given_); }
  /// Where a key serves too few queries to keep the arithmetic busy.
  std::optional<double> bytes_moved() const override {
    if (given_.queries() > 32 / given_.group() || given_.before != AttentionProblem::unbounded) {
      return std::nullopt;
    }
    double bytes = 0;
    const AttentionProblem own = problem();
    for_each_operand(own, [&](const Operand& operand) { bytes += distinct_bytes(operand); });
    return bytes;
  }

  OperandSpecs operands() const override {
    if (detail::is_complex(dtype)) detail::refuse("dtype", "attention cannot be complex");
    const AttentionProblem own = problem();
    OperandSpecs specs{{}, {layout_of(own.out)}};
    for (std::size_t at = 0; at < rest; ++at) {
      const Operand& operand = own.operand(at);
      specs.inputs.push_back(operand ? only_if(true, layout_of(operand)) : std::nullopt);
    }
    specs.inputs.push_back(IndexBuffer{own}.spec());
    return specs;
  }

  std::optional<ConditionedInput> conditioned_input(Context& host,
                                                    const Operands& random) const override {
    if (!random.inputs[rest]) return std::nullopt;
    const AttentionProblem own = problem();
    const auto memory_of = [&](std::size_t position) { return valid_indices(own, position); };
    return ConditionedInput{rest, IndexBuffer{own}.filled(host, random[rest], memory_of)};
  }

  void run(Context& ctx, const Operands& operands) const override {
    attention(ctx, operands[q], operands[k], operands[v], operands.out, options(operands));
  }

  detail::Call reduce(Context& ctx, const Operands& operands) const override {
    return check_attention(detail::ContextState::of(ctx), operands[q], operands[k], operands[v],
                           operands.out, options(operands));
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    const AttentionOptions given = options(on_host);
    const ConstView column = on_host[v].slice(3, index[3], index[3] + 1);
    return reference::attention(reference::attention_inputs(on_host[q], on_host[k], column, given),
                                given, index)
        .out.front();
  }

  double reference_cost(std::int64_t /*outputs*/) const override {
    return 1 + (static_cast<double>(given_.keys()) * static_cast<double>(given_.head_size()));
  }

  /// cudnn-frontend's graph is the vendor's own call, so the candidate that wraps it serves.
  Baseline baseline(Rig& rig, const Trial& trial) const override {
    Context& ctx = rig.context();
    detail::ContextState& state = detail::ContextState::of(ctx);
    const std::shared_ptr<detail::Problem> call = reduce(ctx, trial.sets.front()).problem;
    call->workspace_limit = ctx.workspace_limit();
    const auto candidates = state.backend().candidates(*call);
    const auto cudnn = std::ranges::find(candidates, "cudnn", &detail::Candidate::name);
    if (cudnn == candidates.end()) throw Unsupported("no vendor's library here has attention");
    const detail::Offer offer = detail::Planner{state.backend()}.ask(*cudnn, *call, "bare");
    if (!offer) throw Unsupported(offer.refusal);
    return {"cuDNN", [this, &ctx, &state, call, plan = offer.plan](const Operands& operands) {
              detail::AnyArguments arguments = reduce(ctx, operands).arguments;
              detail::Submission{state}.run(*call, plan, arguments);
            }};
  }

 private:
  /// In this workload's dtype, which a list's column or the command line may have changed.
  AttentionProblem problem() const {
    AttentionProblem own = given_;
    if (dtype == given_.q.dtype) return own;
    for_each_operand(own, [&](Operand& operand) {
      if (!detail::is_floating(operand.dtype)) return;
      const bool is_wide = operand.dtype != given_.q.dtype || &operand == &own.logsumexp;
      operand.dtype = is_wide ? detail::accumulator_of(dtype) : dtype;
      operand.alignment =
          std::max(operand.alignment, static_cast<std::uint8_t>(detail::bytes_of(operand.dtype)));
    });
    return own;
  }

  AttentionOptions options(const Operands& operands) const {
    const AttentionProblem own = problem();
    const auto views = IndexBuffer{own}.views<detail::AttentionOperands>(operands.inputs[rest]);
    AttentionOptions result = options_of(own);
    result.mask = operands.inputs[mask];
    result.sinks = operands.inputs[sinks];
    result.lengths = views.lengths;
    result.page_table = views.page_table;
    result.query_starts = views.query_starts;
    result.key_starts = views.key_starts;
    result.logsumexp = views.logsumexp;
    return result;
  }

  AttentionProblem given_;
  std::string options_;
  Fields fields_;
};

Operand dense(DType dtype, const Dims& shape, const Dims& order) {
  return {true, dtype, false, detail::vector_bytes, shape, detail::dense_strides(shape, order)};
}

/// A row's words for its options, which are shown where they are not the first of their kind.
class Choices {
 public:
  explicit Choices(const CsvRow& row) : row_(row) {}

  std::size_t among(std::string_view column, std::initializer_list<std::string_view> names) {
    const std::size_t choice = row_.text(column).empty() ? 0 : row_.choice(column, names);
    const std::string_view name = names.begin()[choice];
    fields.push_back({column, std::string{name}});
    if (choice != 0) text += fmt::format(" {} {}", column, name);
    return choice;
  }

  std::optional<std::int64_t> number(std::string_view column, std::int64_t least) {
    if (row_.text(column).empty()) return std::nullopt;
    const std::int64_t value = row_.number(column, least);
    fields.push_back({column, value});
    text += fmt::format(" {} {}", column, value);
    return value;
  }

  std::string text;
  Fields fields;

 private:
  const CsvRow& row_;
};

std::shared_ptr<Workload> read_attention(const CsvRow& row) {
  const std::int64_t n = row.number("n", 1);
  const std::int64_t heads = row.number("heads", 1);
  const std::int64_t key_heads = row.number("key_heads", 1, heads);
  const std::int64_t queries = row.number("queries", 1);
  const std::int64_t keys = row.number("keys", 1);
  const std::int64_t head_size = row.number("head_size", 1);
  const std::int64_t value_size = row.number("value_size", 1, head_size);
  Choices choices{row};
  const auto causal =
      static_cast<Causal>(choices.among("causal", {"none", "top_left", "bottom_right"}));
  const std::optional<std::int64_t> window = choices.number("window", 0);
  const std::int64_t page = choices.number("page", 1).value_or(0);
  const std::size_t mask_kind = choices.among("mask", {"none", "boolean", "added"});
  const bool has_softcap = choices.among("softcap", {"no", "yes"}) != 0;
  const Dims order =
      choices.among("layout", {"bhld", "blhd"}) == 0 ? Dims{0, 1, 2, 3} : Dims{0, 2, 1, 3};

  AttentionProblem problem;
  Dims cache{n, key_heads, keys};
  if (page > 0) {
    if (keys % page != 0) detail::refuse("page", "{} does not divide the {} keys", page, keys);
    problem.page_table = dense(DType::i32, {n, keys / page}, {0, 1});
    problem.lengths = dense(DType::i32, {n}, {0});
    cache = {detail::count_of(problem.page_table.shape), key_heads, page};
  }
  problem.q = dense(DType::f32, {n, heads, queries, head_size}, order);
  problem.k = dense(DType::f32, detail::joined(cache, {head_size}), order);
  problem.v = dense(DType::f32, detail::joined(cache, {value_size}), order);
  problem.out = dense(DType::f32, {n, heads, queries, value_size}, order);
  if (mask_kind != 0) {
    problem.mask = dense(mask_kind == 1 ? DType::u8 : DType::f32, {n, 1, queries, keys},
                         detail::row_major_order(4));
  }
  problem.from_bottom_right = causal != Causal::top_left;
  if (window) problem.before = problem.after = *window;
  if (causal != Causal::none) problem.after = 0;
  problem.has_softcap = has_softcap;
  problem.workspace_limit = ContextOptions{}.workspace_limit;
  return std::make_shared<Attention>(problem, choices.text, choices.fields);
}

constexpr TableKind attention_table{
    .needed = "n,heads,queries,keys,head_size",
    .optional = "key_heads,value_size,causal,window,page,mask,softcap,layout"};

}  // namespace

std::shared_ptr<TunableWorkload> recorded_attention(const AttentionProblem& problem) {
  // Its sizes are read before the call is checked.
  for (const Operand* operand : {&problem.q, &problem.k, &problem.v}) {
    if (operand->rank() != 4) detail::refuse("op", "attention's q, k and v have 4 dimensions");
  }
  if (problem.page_table && problem.page_table.rank() != 2) {
    detail::refuse("page_table", "needs 2 dimensions");
  }
  if (std::int64_t keys = 0;
      __builtin_mul_overflow(problem.k.size(2), problem.page_table.size(1), &keys)) {
    detail::refuse("page_table", "names more keys than can be counted");
  }
  return std::make_shared<Attention>(problem, " recorded", Fields{{"call", exact_text(problem)}});
}

extern const Family attention_family{attention_table, read_attention};

}  // namespace gemmet::tools
