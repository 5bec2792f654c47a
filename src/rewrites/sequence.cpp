#include "rewrites/sequence.hpp"

#include <algorithm>

namespace gemmet::detail {

Sequence::Sequence(const Family& family, std::string name, std::size_t workspace_bytes,
                   std::vector<Buffer> buffers, const std::vector<Step>& steps)
    : Plan(family, std::move(name), workspace_bytes,
           std::ranges::any_of(steps, [](const Step& step) { return step.plan->uses_counter(); })),
      buffers_(std::move(buffers)) {
  for (const Step& step : steps) {
    if (const auto* inner = dynamic_cast<const Sequence*>(step.plan.get())) {
      splice(step, *inner);
    } else {
      steps_.push_back(step);
    }
  }
}

void Sequence::splice(const Step& outer, const Sequence& inner) {
  const std::size_t first_buffer = buffers_.size();
  for (Buffer buffer : inner.buffers_) {
    buffer.offset += outer.workspace_offset;
    if (buffer.holds) {
      const Place& source = outer.places[*buffer.holds];
      buffer.holds = source.buffer ? buffers_[*source.buffer].holds : source.operand;
    }
    buffers_.push_back(buffer);
  }
  for (Step step : inner.steps_) {
    for (Place& place : step.places) {
      if (place.buffer) {
        *place.buffer += first_buffer;
      } else if (place.operand) {
        const std::int64_t offset = place.offset;
        place = outer.places[*place.operand];
        place.offset += offset;
      }
    }
    step.values = [own = std::move(step.values), of_outer = outer.values](const AnyValues& values) {
      return own(of_outer(values));
    };
    step.workspace_offset += outer.workspace_offset;
    steps_.push_back(std::move(step));
  }
}

std::optional<std::size_t> Sequence::source_of(const Step& step) const {
  const std::optional<std::size_t>& target = step.places[step.plan->family().output()].buffer;
  return target ? buffers_[*target].holds : std::nullopt;
}

bool Sequence::prepares(const Step& step, std::optional<std::size_t> operand) const {
  return operand && source_of(step) == operand;
}

bool Sequence::only_stages(const Step& step) const {
  const std::optional<std::size_t> source = source_of(step);
  const auto is_used = [](const Place& place) { return place.operand || place.buffer; };
  return source && !family().roles[*source].is(Use::written) &&
         step.places.front().operand == source && std::ranges::count_if(step.places, is_used) == 2;
}

std::size_t Sequence::prepared_bytes(std::size_t operand, std::size_t end) const {
  std::size_t bytes = 0;
  for (std::size_t index = 0; index < end; ++index) {
    if (buffers_[index].holds == operand) bytes += buffers_[index].bytes;
  }
  return bytes;
}

std::byte* Sequence::address(const Place& place, const AnyArguments& arguments) const {
  if (place.operand) return arguments.data[*place.operand] + place.offset;
  if (!place.buffer) return nullptr;
  const Buffer& buffer = buffers_[*place.buffer];
  if (buffer.holds && buffer.holds == arguments.prepared_operand) {
    return arguments.prepared + prepared_bytes(*buffer.holds, *place.buffer) + place.offset;
  }
  return arguments.workspace + buffer.offset + place.offset;
}

void Sequence::run_step(const Step& step, Queue& queue, const AnyArguments& arguments,
                        Resources own) const {
  if (step.plan->workspace_bytes() > 0) own.workspace = arguments.workspace + step.workspace_offset;
  own.counter = arguments.counter;
  AnyArguments bound{own, {}, step.values(arguments.values)};
  for (std::size_t i = 0; i < step.places.size(); ++i) {
    bound.data[i] = address(step.places[i], arguments);
  }
  step.plan->run_any(queue, bound);
}

std::size_t Sequence::held_bytes() const {
  std::size_t bytes = Plan::held_bytes();
  for (const Step& step : steps_) bytes += sizeof step + step.plan->held_bytes();
  return bytes;
}

void Sequence::equip(Queue& queue) const {
  for (const Step& step : steps_) step.plan->equip(queue);
}

void Sequence::run_any(Queue& queue, const AnyArguments& arguments) const {
  const auto runs = [&](const Step& step) { return !prepares(step, arguments.prepared_operand); };
  Resources own;
  for (auto step = std::ranges::find_if(steps_, runs); step != steps_.end();) {
    const auto next = std::find_if(step + 1, steps_.end(), runs);
    own.is_independent = own.precedes_independent;
    own.precedes_independent = next != steps_.end() && only_stages(*step) && only_stages(*next);
    run_step(*step, queue, arguments, own);
    step = next;
  }
}

Preparation Sequence::preparation(std::size_t operand) const {
  const auto reads_operand = [&](const Step& step) {
    return !prepares(step, operand) && std::ranges::any_of(step.places, [&](const Place& place) {
      return place.operand == operand;
    });
  };
  return {prepared_bytes(operand, buffers_.size()), std::ranges::any_of(steps_, reads_operand)};
}

void Sequence::prepare_any(Queue& queue, const AnyArguments& arguments) const {
  for (const Step& step : steps_) {
    if (prepares(step, arguments.prepared_operand)) run_step(step, queue, arguments, {});
  }
}

}  // namespace gemmet::detail
