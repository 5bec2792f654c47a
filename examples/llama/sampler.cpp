#include "sampler.hpp"

#include <cmath>

namespace gm = gemmet;

Sampler::Sampler(gm::Context& ctx, const Sampling& sampling, const gm::Dims& logits)
    : ctx_(ctx), temperature_(sampling.temperature), seed_(sampling.seed) {
  if (std::isnan(temperature_)) throw std::runtime_error("the temperature is not a number");
  const gm::Dims shape = gm::top_k_shape(logits, std::min(sampling.top_k, logits[1]));
  std::vector<std::int64_t> row_starts;
  for (std::uint32_t sequence = 0; sequence < shape[0]; ++sequence) {
    std::seed_seq seeds{sampling.seed, sequence};
    engines_.emplace_back(seeds);
    row_starts.push_back(sequence * shape[1]);
  }
  drawn_.resize(shape[0] * shape[1]);
  noise_ = ctx.upload({drawn_, shape});
  scores_ = ctx.empty(gm::DType::f32, shape);
  candidates_ = ctx.empty(gm::DType::i32, shape);
  row_starts_ = ctx.upload(gm::ConstView{row_starts});
  winners_ = ctx.empty(row_starts_.layout());
}

void Sampler::seed_by_prompt(std::size_t sequence, const std::vector<std::int32_t>& prompt) {
  std::vector<std::uint32_t> words(prompt.begin(), prompt.end());
  words.push_back(seed_);
  std::seed_seq seeds(words.begin(), words.end());
  engines_[sequence].seed(seeds);
}

void Sampler::draw() {
  if (temperature_ == 0) return;
  std::extreme_value_distribution<double> gumbel{0, temperature_};
  for (std::size_t at = 0; at < drawn_.size(); ++at) {
    drawn_[at] = static_cast<float>(gumbel(engines_[at / noise_.shape()[1]]));
  }
  ctx_.copy({drawn_, noise_.shape()}, noise_);
}

void Sampler::choose(const gm::ConstView& logits, const gm::View& tokens) {
  if (temperature_ == 0) return gm::argmax(ctx_, logits, tokens, {.axis = -1});
  gm::top_k(ctx_, logits, scores_, candidates_);
  gm::add(ctx_, scores_, noise_, scores_);
  gm::argmax(ctx_, scores_, winners_, {.axis = -1});
  gm::add(ctx_, winners_, row_starts_, winners_);
  gm::gather(ctx_, candidates_.reshape({-1}), winners_, tokens);
}
