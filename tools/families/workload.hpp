#pragma once

// All that the command knows of an operation. Each family's file implements Workload, and offers a
// Family (family.hpp) that reads one from a list.

#include <cstdint>
#include <gemmet/gemmet.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "bench/operands.hpp"
#include "bench/rig.hpp"
#include "reference/reference.hpp"

namespace gemmet::detail {
struct Call;
}

namespace gemmet::tools {

struct Epilogue {
  bool bias = false;
  bool residual = false;
  /// With its default parameter.
  ActivationKind activation = ActivationKind::identity;
  bool operator==(const Epilogue&) const = default;
};

inline Activation with_default_parameter(ActivationKind kind) {
  return kind == ActivationKind::identity ? Activation{} : Activation::parse(to_string(kind));
}

/// What the command line sets for every problem, whatever the list says.
struct Overrides {
  std::optional<DType> dtype;
  std::optional<bool> channels_last;
};

/// A key of a problem's JSON.
struct Field {
  std::string_view key;
  std::variant<std::int64_t, bool, std::string> value;
};
using Fields = std::vector<Field>;

/// Values on the host that replace a random input, in every set of operands.
struct ConditionedInput {
  std::size_t position;
  Tensor values;
};

inline constexpr std::array floating_dtypes{DType::f16, DType::bf16, DType::f32,
                                            DType::f64, DType::c64,  DType::c128};

/// One problem of a list.
class Workload {
 public:
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  // Reading it from a list.

  /// Those that its `dtype` column may name.
  virtual std::span<const DType> dtypes() const { return floating_dtypes; }
  virtual bool takes_epilogue() const { return false; }
  virtual void apply(const Overrides& overrides) { dtype = overrides.dtype.value_or(dtype); }
  /// Throws gemmet::Error for what operands() lets by. It runs once for each distinct problem.
  virtual void check_call() const {}

  // Showing it. Workloads that are shown alike are one problem.

  virtual std::string_view name() const = 0;
  /// Its sizes and options, in a few words.
  virtual std::string summary() const = 0;
  /// The same in full.
  virtual Fields fields() const = 0;
  /// Real multiplications and additions, if FLOP/s is a measure of it.
  virtual std::optional<double> flop_count() const { return std::nullopt; }
  /// The least that it must read and write, if bandwidth is a measure of it.
  virtual std::optional<double> bytes_moved() const { return std::nullopt; }

  // Running it.

  /// Throws gemmet::Error if its sizes or its dtype make no valid call.
  virtual OperandSpecs operands() const = 0;
  /// For an operation that random values do not suit.
  virtual std::optional<ConditionedInput> conditioned_input(Context& /*host*/,
                                                            const Operands& /*random*/) const {
    return std::nullopt;
  }
  /// Each set of operands gets a copy of these.
  virtual std::vector<PackedWeights> packed_weights(Context& /*ctx*/) const { return {}; }
  virtual std::size_t workspace_limit() const { return ContextOptions{}.workspace_limit; }
  /// The user's one-shot call.
  virtual void run(Context& ctx, const Operands& operands) const = 0;
  /// One element of the output, by the f64 reference.
  virtual reference::Expected expected(const Operands& on_host, const Dims& index) const = 0;
  /// Roughly the reference's operations for one of so many outputs.
  virtual double reference_cost(std::int64_t outputs) const;
  /// Throws Unsupported or Unavailable where the vendor has no such call.
  virtual Baseline baseline(Rig& rig, const Trial& trial) const = 0;

  DType dtype;
  Epilogue epilogue;

 protected:
  explicit Workload(DType own_dtype = DType::f32, const Epilogue& own_epilogue = {})
      : dtype(own_dtype), epilogue(own_epilogue) {}
};

/// One of a family whose plans the tuner searches.
class TunableWorkload : public Workload {
 public:
  /// The call that `run` makes, checked and reduced to a problem but not run.
  virtual detail::Call reduce(Context& ctx, const Operands& operands) const = 0;

 protected:
  using Workload::Workload;
};

/// The beta of every call that has one. It is the usual value, and cuBLASLt has a fast path for it.
inline constexpr double listed_beta = 1;

/// MatmulOptions or ConvOptions with this epilogue. `Inputs` numbers the family's inputs.
template <class Inputs, class Options>
Options with_epilogue(Options options, const Operands& operands, Activation activation) {
  options.beta = operands.initial ? listed_beta : 0;
  options.bias = operands.inputs[Inputs::bias];
  options.residual = operands.inputs[Inputs::residual];
  options.activation = activation;
  return options;
}

/// Throws gemmet::Error if its epilogue, its sizes or its dtype make no valid call.
void validate(const Workload& workload);

/// For a table's first column.
std::string to_text(const Workload& workload);
/// Its own fields, between those that every workload has.
Fields all_fields(const Workload& workload);
/// The same for two valid workloads only if they are one problem.
std::string identity_of(const Workload& workload);

/// Throws InvalidArgument.
DType parse_dtype(std::string_view name, std::span<const DType> among = floating_dtypes);

}  // namespace gemmet::tools
