#pragma once

#include "families/conv.hpp"
#include "families/matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Whether a back end's vendor takes all of a problem's epilogue, as far as is known beforehand.
template <class P>
using Fuses = bool (*)(const P&);

/// Runs what the vendor cannot fuse as one more pass. An activation is applied in out itself, and
/// so is a bias if out holds the accumulators unrounded. For more than that, the pass reads an
/// unrounded result from scratch. P is MatmulProblem or ConvProblem.
template <class P>
Offer unfuse(const P& problem, const Planner& planner, std::type_identity_t<Fuses<P>> fuses);

/// Whether `unfuse` works in out itself, with no scratch.
template <class P>
bool unfuses_in_place(const P& problem, std::type_identity_t<Fuses<P>> fuses);

}  // namespace gemmet::detail
