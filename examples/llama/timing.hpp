#pragma once

#include <chrono>

#include "model.hpp"
#include "sampler.hpp"

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
}

/// Seeded, and `length` long.
std::vector<Tokens> random_prompts(const Config& config, int batch, int length);

/// These two print a median, and end with it in JSON. A step attends to `context` tokens, its own
/// among them, in a cache of random values.
void time_step(gemmet::Context& ctx, const Model& model, const Sampling& sampling, int batch,
               int context);
void time_prefill(gemmet::Context& ctx, const Model& model, int batch, int context);
