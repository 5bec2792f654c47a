#pragma once

#include <string>
#include <utility>

#include "plan/plan.hpp"

namespace gemmet::detail::cpu {

template <class P, class Function>
class FunctionPlan final : public PlanFor<P> {
 public:
  FunctionPlan(std::string name, Function function)
      : PlanFor<P>(std::move(name)), function_(std::move(function)) {}

  void run(Queue& /*queue*/, const ArgumentsFor<P>& arguments) const override {
    function_(arguments);
  }

 private:
  Function function_;
};

/// A plan that calls `function(arguments)`, and needs no workspace.
template <class P, class Function>
Offer offer_function(std::string name, Function function) {
  return offer<FunctionPlan<P, Function>>(std::move(name), std::move(function));
}

}  // namespace gemmet::detail::cpu
