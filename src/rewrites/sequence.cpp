#include "rewrites/sequence.hpp"

#include <algorithm>

namespace gemmet::detail {

Sequence::Sequence(std::string name, std::size_t workspace_bytes, std::vector<Buffer> buffers,
                   const std::vector<Step>& steps)
    : Plan(std::move(name), workspace_bytes), buffers_(std::move(buffers)) {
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
      buffer.holds = source.buffer ? buffers_[*source.buffer].holds : source.slot;
    }
    buffers_.push_back(buffer);
  }
  for (Step step : inner.steps_) {
    for (const Slot slot : all_slots) {
      Place& place = step.places[slot];
      if (place.buffer) {
        *place.buffer += first_buffer;
      } else if (place.slot) {
        const std::int64_t offset = place.offset;
        place = outer.places[*place.slot];
        place.offset += offset;
      }
    }
    step.takes_alpha = step.takes_alpha && outer.takes_alpha;
    step.takes_beta = step.takes_beta && outer.takes_beta;
    step.workspace_offset += outer.workspace_offset;
    steps_.push_back(std::move(step));
  }
}

bool Sequence::prepares(const Step& step, std::optional<Slot> slot) const {
  const std::optional<std::size_t>& target = step.places.out.buffer;
  return slot && target && buffers_[*target].holds == slot;
}

std::size_t Sequence::prepared_bytes(Slot slot, std::size_t end) const {
  std::size_t bytes = 0;
  for (std::size_t index = 0; index < end; ++index) {
    if (buffers_[index].holds == slot) bytes += buffers_[index].bytes;
  }
  return bytes;
}

std::byte* Sequence::address(const Place& place, const Arguments& arguments) const {
  if (place.slot) return arguments.data[*place.slot] + place.offset;
  if (!place.buffer) return nullptr;
  const Buffer& buffer = buffers_[*place.buffer];
  if (buffer.holds && buffer.holds == arguments.prepared_slot) {
    return arguments.prepared + prepared_bytes(*buffer.holds, *place.buffer) + place.offset;
  }
  return arguments.workspace + buffer.offset + place.offset;
}

void Sequence::run_step(const Step& step, Queue& queue, const Arguments& arguments,
                        Arguments own) const {
  for (const Slot slot : all_slots) own.data[slot] = address(step.places[slot], arguments);
  if (step.takes_alpha) own.alpha = arguments.alpha;
  if (step.takes_beta) own.beta = arguments.beta;
  if (step.plan->workspace_bytes() > 0) own.workspace = arguments.workspace + step.workspace_offset;
  step.plan->run(queue, own);
}

std::size_t Sequence::held_bytes() const {
  std::size_t bytes = Plan::held_bytes();
  for (const Step& step : steps_) bytes += sizeof step + step.plan->held_bytes();
  return bytes;
}

void Sequence::equip(Queue& queue) const {
  for (const Step& step : steps_) step.plan->equip(queue);
}

void Sequence::run(Queue& queue, const Arguments& arguments) const {
  const auto runs = [&](const Step& step) { return !prepares(step, arguments.prepared_slot); };
  // Each such copy reads only an input and fills a buffer of its own.
  const auto stages = [&](const Step& step) {
    return step.places.a.slot && step.places.a.slot != Slot::out && step.places.out.buffer &&
           !step.places.b.slot && !step.places.b.buffer &&
           buffers_[*step.places.out.buffer].holds == step.places.a.slot;
  };
  Arguments own;
  for (auto step = std::ranges::find_if(steps_, runs); step != steps_.end();) {
    const auto next = std::find_if(step + 1, steps_.end(), runs);
    own.is_independent = own.precedes_independent;
    own.precedes_independent = next != steps_.end() && stages(*step) && stages(*next);
    run_step(*step, queue, arguments, own);
    step = next;
  }
}

Preparation Sequence::preparation(Slot slot) const {
  const auto reads_operand = [&](const Step& step) {
    return !prepares(step, slot) &&
           std::ranges::any_of(all_slots, [&](Slot own) { return step.places[own].slot == slot; });
  };
  return {prepared_bytes(slot, buffers_.size()), std::ranges::any_of(steps_, reads_operand)};
}

void Sequence::prepare(Queue& queue, const Arguments& arguments) const {
  for (const Step& step : steps_) {
    if (prepares(step, arguments.prepared_slot)) run_step(step, queue, arguments, {});
  }
}

}  // namespace gemmet::detail
