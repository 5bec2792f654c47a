#include "timing.hpp"

#include <algorithm>
#include <iostream>

#include "decoder.hpp"

namespace gm = gemmet;

namespace {

/// The median over rounds that are long enough to hide the wait at their end.
double microseconds(gm::Context& ctx, const std::function<void()>& call) {
  const auto seconds_a_call = [&](int calls) {
    ctx.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int count = 0; count < calls; ++count) call();
    ctx.synchronize();
    return seconds_since(start) / calls;
  };
  call();  // A warm-up.
  const int calls = 1 + static_cast<int>(0.02 / seconds_a_call(1));
  const auto start = std::chrono::steady_clock::now();
  std::vector<double> rounds;
  while (rounds.size() < 3 || (rounds.size() < 9 && seconds_since(start) < 1)) {
    rounds.push_back(seconds_a_call(calls));
  }
  std::ranges::sort(rounds);
  return 1e6 * rounds[rounds.size() / 2];
}

}  // namespace

std::vector<Tokens> random_prompts(const Config& config, int batch, int length) {
  std::mt19937 engine;
  std::vector prompts(batch, Tokens(length));
  for (Tokens& prompt : prompts) {
    for (Token& token : prompt) token = static_cast<Token>(engine() % config.vocabulary);
  }
  return prompts;
}

void time_step(gm::Context& ctx, const Model& model, const Sampling& sampling, int batch,
               int context) {
  Decoder decoder{ctx, model, std::vector<std::int64_t>(batch, context), sampling};
  Noise{ctx, decoder.cache().pages.dtype()}.fill(decoder.cache().pages, 1);
  Tokens tokens = random_prompts(model.config(), 1, batch).front();
  const std::vector<std::int32_t> positions(batch, context - 1);
  const double with_host = microseconds(ctx, [&] { tokens = decoder.step(tokens, positions); });
  const double replayed = microseconds(ctx, [&] { decoder.replay(); });
  decoder.check_logits();
  std::cout << "A step takes " << replayed << " us, or " << with_host
            << " us if the host waits for its tokens.\n{\"us\": " << replayed << "}\n";
}

void time_prefill(gm::Context& ctx, const Model& model, int batch, int context) {
  Decoder decoder{ctx, model, std::vector<std::int64_t>(batch, context), {}};
  const std::vector<Tokens> prompts = random_prompts(model.config(), batch, context);
  const double time = microseconds(ctx, [&] { decoder.prefill(prompts); });
  decoder.check_logits();
  std::cout << "The prefill takes " << time << " us.\n{\"us\": " << time << "}\n";
}
