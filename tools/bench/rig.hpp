#pragma once

#include <functional>
#include <gemmet/context.hpp>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <typeindex>
#include <vector>

#include "bench/operands.hpp"

namespace gemmet::detail {
class DeviceScope;
}

namespace gemmet::tools {

// The cublas_ and cudnn_ files are built only with those libraries' headers, so calls to their
// functions stand under `if constexpr`.
#ifdef GEMMET_HAS_CUDA
inline constexpr bool has_cublas = true;
#else
inline constexpr bool has_cublas = false;
#endif
#ifdef GEMMET_HAS_CUDNN
inline constexpr bool has_cudnn = true;
#else
inline constexpr bool has_cudnn = false;
#endif

/// One way to compute a workload.
using Contender = std::function<void(const Operands&)>;

/// The vendor's default, called directly and through none of gemmet's planning.
struct Baseline {
  std::string name;
  Contender run;
  /// False when the vendor's call leaves some of the epilogue out, which is in its favour.
  bool is_complete = true;
  /// Another ordinary way to make the call. Both are timed, and the faster counts.
  Contender alternative = nullptr;
  /// False when its output is not meant to match the reference.
  bool is_checked = true;
};

/// For a call whose operands the vendor cannot take as they lie.
[[noreturn]] void throw_layouts_unsupported();

/// The device that baselines run on, which stays current, and the vendors' handles that they share.
class Rig {
 public:
  explicit Rig(Context& ctx);
  ~Rig();

  Context& context() const { return ctx_; }
  bool is(DeviceKind kind) const { return ctx_.device().kind() == kind; }

  /// The rig's one object of this type, constructed from its Context at first use.
  template <class Handles>
  Handles& get() {
    std::shared_ptr<void>& handles = handles_[typeid(Handles)];
    if (!handles) handles = std::make_shared<Handles>(ctx_);
    return *static_cast<Handles*>(handles.get());
  }

  /// For a GPU whose vendor's library lacks the operation, or was left out of the build.
  [[noreturn]] void throw_no_baseline() const;

  /// Each contender's median seconds for one call. They are interleaved, after a warm-up.
  std::vector<double> time(const Trial& trial, std::span<const Contender> contenders) const;

 private:
  Context& ctx_;
  std::unique_ptr<detail::DeviceScope> scope_;
  std::map<std::type_index, std::shared_ptr<void>> handles_;
};

double median_of(std::vector<double> values);

}  // namespace gemmet::tools
