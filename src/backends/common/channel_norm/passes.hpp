#pragma once

#include <functional>

#include "backends/common/channel_norm/params.hpp"
#include "families/channel_norm.hpp"

namespace gemmet::detail::channel_norm {

/// All but the addresses and the run's values.
Params params_of(const ChannelNormProblem& problem);
Params params_of(const ChannelNormBackwardProblem& problem);
void bind(Params& p, const ArgumentsFor<ChannelNormProblem>& arguments);
void bind(Params& p, const ArgumentsFor<ChannelNormBackwardProblem>& arguments);

/// The passes of one problem, and the scratch that they share.
class Passes {
 public:
  /// A pass leaves `partial_rows` sums for each channel of the whole batch.
  template <class P>
  Passes(const P& problem, std::int64_t partial_rows) : params_(params_of(problem)) {
    if constexpr (requires { problem.dout; }) {
      projects_ = problem.dx && params_.source != Source::given;
      sums_gradients_ = projects_ || problem.dscale || problem.dbias;
    }
    lay_out(partial_rows);
  }

  /// Has the backward pass that sums leave dz in dx, where that rounds nothing and spares computing
  /// a costly derivative twice.
  void keep_dz() { keeps_dz_ = true; }
  /// SIZE_MAX if the partial sums are too many to count in 31 bits.
  std::size_t workspace_bytes() const { return workspace_bytes_; }

  using RunPass = std::function<void(Pass, const Params&)>;
  template <class P>
  void run(const ArgumentsFor<P>& arguments, const RunPass& run_pass) const {
    Params p = params_;
    bind(p, arguments);
    run_bound(p, arguments.workspace, run_pass);
  }

 private:
  void lay_out(std::int64_t partial_rows);
  void run_bound(Params& p, std::byte* workspace, const RunPass& run_pass) const;

  Params params_;
  bool projects_ = false;
  bool sums_gradients_ = false;
  bool keeps_dz_ = false;
  std::int64_t partial_count_ = 0;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace gemmet::detail::channel_norm
