#pragma once

// One call of attention_backward, and its arrays.

#include <gemmet/backward/attention.hpp>

#include "support/attention_draw.hpp"
#include "support/attention_fixture.hpp"

namespace gemmet::test {

struct AttentionBackwardCase {
  /// Small integers whose weights are exactly 0 or 1. The scale must be a power of two.
  enum class Exact : std::uint8_t {
    no,
    /// q and k are orthogonal, and the log-sum-exp is given as 0. No forward call gives that, but
    /// the formulas hold, and every pair adds to every gradient.
    unit_weights,
    /// One key of each query has a score of 0, and the others are far below. dq and dk come from
    /// dlogsumexp. Heads need two columns for each bit of a key's index.
    one_winner,
  };

  /// The gradients lie as their operands do, and dout as out does.
  AttentionCase forward;
  bool has_dq = true;
  bool has_dk = true;
  bool has_dv = true;
  /// These two count where there is an added mask, or there are sinks.
  bool has_dmask = false;
  bool has_dsinks = false;
  bool has_wide_gradients = false;
  bool accumulate = false;
  bool has_dlogsumexp = false;
  /// Whether q has a batch of 1, and whether all sequences start with the first one's page.
  bool shares_queries = false;
  bool shares_pages = false;
  /// Whether a few elements of dout are NaN.
  bool spoils_dout = false;
  Exact exact = Exact::no;
};

/// Shrinks a drawn forward call until its pairs of queries and keys cost about `most_work`
/// multiply-adds, and draws the rest. Each rare choice comes about once in `rarity` calls.
AttentionBackwardCase draw_backward(AttentionDraw& draw, AttentionCase forward, double most_work,
                                    int rarity);

/// It runs the forward call, for out and the log-sum-exp.
class AttentionBackwardArrays {
 public:
  AttentionBackwardArrays(Context& ctx, const AttentionBackwardCase& call);

  std::vector<Output> outputs();
  void run();
  std::vector<Array*> inputs();
  std::string text() const;

  AttentionArrays forward;
  Array dout;
  /// Null where the case has none.
  std::unique_ptr<Array> dlogsumexp;
  std::unique_ptr<Array> dq;
  std::unique_ptr<Array> dk;
  std::unique_ptr<Array> dv;
  std::unique_ptr<Array> dmask;
  std::unique_ptr<Array> dsinks;

 private:
  View q(View (Array::*side)());
  AttentionGradients gradients(View (Array::*side)());
  void fill_exact_inputs();
  void run_forward();
  void give_unit_weights();
  void fill_idle_queries(double value);

  Context& ctx_;
  AttentionBackwardCase call_;
};

class AttentionBackwardTest : public AttentionTest {
 protected:
  /// Holds every candidate and variant to the reference. Those named cudnn need `may_compile`.
  void conform(const AttentionBackwardCase& call);
  /// `ways_for`, and `plain` with each kernel under it. Added masks reach kernels only so.
  std::vector<Way> backward_ways(const detail::Call& call, bool may_compile);
};

}  // namespace gemmet::test
