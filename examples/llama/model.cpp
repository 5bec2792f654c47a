#include "model.hpp"

#include <algorithm>
#include <cmath>

namespace gm = gemmet;

void Model::forward(const Batch& batch, Cache& cache, Activations& activations) const {
  auto& [x, qkv, attended, hidden] = activations;
  // Attention's operands are [B, heads, L, D]. These are views of the rows: nothing is moved.
  const auto by_head = [&](gm::Tensor& rows) {
    const gm::Dims& tokens = batch.positions.shape();
    return rows.reshape({tokens[0], tokens[1], -1, config_.head_size}).permute({0, 2, 1, 3});
  };
  const std::int64_t first_value = config_.heads + config_.key_heads;
  const gm::View q = by_head(qkv).slice(1, 0, config_.heads);
  const gm::View k = by_head(qkv).slice(1, config_.heads, first_value);
  const gm::View v = by_head(qkv).slice(1, first_value, first_value + config_.key_heads);

  gm::gather(ctx_, embedding_->select(0, 0), batch.tokens, x);
  for (int index = 0; index < config_.layers; ++index) {
    const Layer& layer = layers_[index];
    const gm::View keys = cache.pages.select(0, index).select(0, 0);
    const gm::View values = cache.pages.select(0, index).select(0, 1);

    layer.qkv(ctx_, x, qkv, {.norm = rms_norm(layer.attention_norm)});
    gm::rope_and_append(ctx_, q, k, v, cache.cos, cache.sin, q, keys, values,
                        {.positions = batch.positions,
                         .page_table = cache.page_table,
                         .query_starts = batch.starts});
    gm::attention(ctx_, q, keys, values, by_head(attended),
                  {.causal = gm::Causal::bottom_right,
                   .lengths = batch.lengths,
                   .page_table = cache.page_table,
                   .query_starts = batch.starts});
    layer.output(ctx_, attended, x, {.residual = x});

    layer.gate_and_up(ctx_, x, hidden,
                      {.activation = gm::Activation::silu(), .norm = rms_norm(layer.mlp_norm)});
    layer.down(ctx_, hidden, x, {.residual = x});
  }
}

void Model::predict(const gm::ConstView& x, const gm::View& logits) const {
  head_(ctx_, x, logits, {.norm = rms_norm(last_norm_)});
}

Model::Model(gm::Context& ctx, Config config, gm::DType dtype, const Weights& weights,
             Quantisation quantisation)
    : ctx_(ctx), config_(std::move(config)) {
  const std::int64_t width = config_.width;
  const std::int64_t queries = config_.heads * config_.head_size;
  const std::int64_t keys = config_.key_heads * config_.head_size;
  const auto norm = [&](const std::string& name) {
    gm::Tensor scale = ctx.empty(dtype, {width});
    weights(name + ".weight", scale);
    return scale;
  };
  // The stored matrices of these names and numbers of rows, one below another.
  using Parts = std::vector<std::pair<std::string, std::int64_t>>;
  const auto stacked = [&](const Parts& parts) {
    return [&weights, parts](const gm::View& out) {
      const gm::View all = out.reshape({-1, out.shape()[-1]});
      std::int64_t first = 0;
      for (const auto& [name, rows] : parts) {
        weights(name + ".weight", all.slice(0, first, first + rows));
        first += rows;
      }
    };
  };
  LinearMaker linear{ctx, dtype, quantisation};

  const gm::Dims table{1, config_.vocabulary, width};
  const auto embed = stacked({{"model.embed_tokens", config_.vocabulary}});
  gm::Tensor embedding = ctx.empty(dtype, table);
  embed(embedding);
  embedding_ = std::make_shared<gm::Tensor>(std::move(embedding));
  for (int index = 0; index < config_.layers; ++index) {
    const std::string at = "model.layers." + std::to_string(index) + '.';
    layers_.push_back(
        {.attention_norm = norm(at + "input_layernorm"),
         .qkv =
             linear({1, queries + (2 * keys), width}, stacked({{at + "self_attn.q_proj", queries},
                                                               {at + "self_attn.k_proj", keys},
                                                               {at + "self_attn.v_proj", keys}})),
         .output = linear({1, width, queries}, stacked({{at + "self_attn.o_proj", width}})),
         .mlp_norm = norm(at + "post_attention_layernorm"),
         .gate_and_up =
             linear({2, config_.hidden, width}, stacked({{at + "mlp.gate_proj", config_.hidden},
                                                         {at + "mlp.up_proj", config_.hidden}})),
         .down = linear({1, width, config_.hidden}, stacked({{at + "mlp.down_proj", width}}))});
  }
  last_norm_ = norm("model.norm");
  if (!config_.is_tied) {
    head_ = linear(table, stacked({{"lm_head", config_.vocabulary}}));
  } else {
    head_ = quantisation.bits == 0 ? Linear{embedding_} : linear(table, embed);
  }
}

Cache Model::make_cache(const std::vector<std::int64_t>& capacities) const {
  const std::int64_t longest = std::ranges::max(capacities);
  const std::int64_t most_pages = (longest + Cache::page_size - 1) / Cache::page_size;
  // Pages are dealt in turn, as a server's would be while its sequences grow.
  std::vector<std::int32_t> table(capacities.size() * most_pages, -1);
  std::int32_t pages = 0;
  for (std::int64_t page = 0; page < most_pages; ++page) {
    for (std::size_t sequence = 0; sequence < capacities.size(); ++sequence) {
      if (page * Cache::page_size >= capacities[sequence]) continue;
      table[(sequence * most_pages) + page] = pages++;
    }
  }
  std::vector<float> cos;
  std::vector<float> sin;
  for (std::int64_t position = 0; position < longest; ++position) {
    for (const float frequency : config_.frequencies) {
      cos.push_back(std::cos(static_cast<float>(position) * frequency));
      sin.push_back(std::sin(static_cast<float>(position) * frequency));
    }
  }
  return {ctx_.empty(embedding_->dtype(), {config_.layers, 2, pages, config_.key_heads,
                                           Cache::page_size, config_.head_size}),
          ctx_.upload({table, {capacities.size(), most_pages}}),
          ctx_.upload({cos, {longest, config_.head_size / 2}}),
          ctx_.upload({sin, {longest, config_.head_size / 2}})};
}

Activations Model::make_activations(std::int64_t rows) const {
  const auto of = [&](std::int64_t width) {
    return ctx_.empty(embedding_->dtype(), {rows, width});
  };
  return {of(config_.width), of((config_.heads + (2 * config_.key_heads)) * config_.head_size),
          of(config_.heads * config_.head_size), of(config_.hidden)};
}
