#include "generate.hpp"

#include <fstream>

#include "decoder.hpp"
#include "timing.hpp"

namespace gm = gemmet;

Speed generate(gm::Context& ctx, const Model& model, const std::vector<Tokens>& prompts,
               const Generation& options, const std::function<void(std::size_t, Token)>& emit) {
  const Config& config = model.config();
  std::vector<std::int64_t> capacities;
  std::vector<std::int32_t> positions;
  std::int64_t rows = 0;
  for (const Tokens& prompt : prompts) {
    if (prompt.empty() || std::ssize(prompt) > config.positions) {
      throw std::runtime_error("a prompt has " + std::to_string(prompt.size()) +
                               " tokens, but the model takes 1 to " +
                               std::to_string(config.positions));
    }
    capacities.push_back(std::min(std::ssize(prompt) + options.max_tokens - 1, config.positions));
    positions.push_back(static_cast<std::int32_t>(prompt.size() - 1));
    rows += std::ssize(prompt);
  }
  Decoder decoder{ctx, model, capacities, options.sampling};

  const bool saves = !options.logits.empty();
  gm::Tensor all_logits = ctx.empty(gm::DType::f32, {saves ? rows : 0, config.vocabulary});
  std::ofstream file{options.logits, std::ios::binary};
  const auto save = [&](const gm::ConstView& logits) {
    if (!saves) return;
    std::vector<float> values(logits.layout().element_count());
    ctx.download(logits, {values, logits.shape()});
    file.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * 4).flush();
    if (!file) throw std::runtime_error(options.logits.string() + ": cannot be written");
  };

  auto start = std::chrono::steady_clock::now();
  Tokens tokens = saves ? decoder.prefill(prompts, all_logits.view()) : decoder.prefill(prompts);
  const double prefill_speed = static_cast<double>(rows) / seconds_since(start);
  decoder.check_logits();
  save(all_logits);

  start = std::chrono::steady_clock::now();
  for (double decoded = 0;;) {
    int running = 0;
    for (std::size_t sequence = 0; sequence < prompts.size(); ++sequence) {
      std::int32_t& position = positions[sequence];
      if (position < 0) continue;
      emit(sequence, tokens[sequence]);
      const bool ends =
          config.end_tokens.contains(tokens[sequence]) || position + 1 == capacities[sequence];
      position = ends ? -1 : position + 1;
      running += ends ? 0 : 1;
    }
    if (running == 0) return {prefill_speed, decoded / seconds_since(start)};
    tokens = decoder.step(tokens, positions);
    decoded += running;
    save(decoder.logits());
  }
}
