#include "decoder.hpp"

#include <cmath>

namespace gm = gemmet;

Decoder::Decoder(gm::Context& ctx, const Model& model, const std::vector<std::int64_t>& capacities,
                 const Sampling& sampling)
    : ctx_(ctx),
      model_(model),
      cache_(model.make_cache(capacities)),
      activations_(model.make_activations(std::ssize(capacities))),
      inputs_(ctx.empty(gm::DType::i32, {3, capacities.size()})),
      logits_(ctx.empty(gm::DType::f32, {capacities.size(), model.config().vocabulary})),
      chosen_(ctx.empty(gm::DType::i32, {capacities.size()})),
      sampler_(ctx, sampling, logits_.shape()) {
  // A Graph runs its calls once as it is made, so they are given padding.
  gm::fill(ctx, 0, inputs_);
  gm::fill(ctx, -1, inputs_.select(0, 1));
  const Batch batch{.tokens = inputs_.select(0, 0),
                    .positions = inputs_.select(0, 1).reshape({-1, 1}),
                    .lengths = inputs_.select(0, 2)};
  graph_.emplace(ctx, [this, batch] {
    model_.forward(batch, cache_, activations_);
    model_.predict(activations_.x, logits_);
    sampler_.choose(logits_, chosen_);
  });
}

Tokens Decoder::step(const Tokens& tokens, const std::vector<std::int32_t>& positions) {
  std::vector<std::int32_t> inputs = tokens;
  inputs.insert(inputs.end(), positions.begin(), positions.end());
  for (const std::int32_t position : positions) inputs.push_back(position + 1);
  ctx_.copy({inputs, inputs_.shape()}, inputs_);
  sampler_.draw();
  graph_->launch(ctx_);
  return download_chosen();
}

Tokens Decoder::prefill(const std::vector<Tokens>& prompts,
                        const std::optional<gm::View>& all_logits) {
  for (std::size_t sequence = 0; ctx_.is_batch_invariant() && sequence < prompts.size();
       ++sequence) {
    sampler_.seed_by_prompt(sequence, prompts[sequence]);
  }
  // The prompts are packed end to end, so none is padded.
  struct {
    std::vector<std::int32_t> tokens, positions, lengths, lasts, starts{0};
  } host;
  for (const Tokens& prompt : prompts) {
    host.tokens.insert(host.tokens.end(), prompt.begin(), prompt.end());
    for (int at = 0; at < std::ssize(prompt); ++at) host.positions.push_back(at);
    host.lengths.push_back(static_cast<std::int32_t>(prompt.size()));
    host.starts.push_back(host.starts.back() + host.lengths.back());
    host.lasts.push_back(host.starts.back() - 1);
  }
  const gm::Tensor tokens = ctx_.upload(gm::ConstView{host.tokens});
  const gm::Tensor positions = ctx_.upload({host.positions, {1, host.positions.size()}});
  const gm::Tensor lengths = ctx_.upload(gm::ConstView{host.lengths});
  const gm::Tensor starts = ctx_.upload(gm::ConstView{host.starts});
  const gm::Tensor lasts = ctx_.upload(gm::ConstView{host.lasts});
  Activations packed = model_.make_activations(tokens.shape()[0]);

  model_.forward({tokens, positions, lengths, starts}, cache_, packed);
  if (all_logits) model_.predict(packed.x, *all_logits);
  gm::gather(ctx_, packed.x, lasts, activations_.x);
  model_.predict(activations_.x, logits_);
  sampler_.draw();
  sampler_.choose(logits_, chosen_);
  return download_chosen();
}

Tokens Decoder::download_chosen() {
  Tokens tokens(chosen_.shape()[0]);
  ctx_.download(chosen_, gm::View{tokens});
  return tokens;
}

void Decoder::check_logits() const {
  gm::Tensor largest = ctx_.empty(gm::DType::f32, {});
  gm::amax(ctx_, logits_, largest);
  if (!std::isfinite(ctx_.item(largest))) {
    throw std::runtime_error("the logits are not finite: the weights are damaged, or overflow " +
                             std::string{to_string(cache_.pages.dtype())});
  }
}
