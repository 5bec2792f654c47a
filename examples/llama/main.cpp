// Answers prompts with a Llama. model.cpp is the network, and decoder.cpp makes its step one Graph.

#include <CLI/CLI.hpp>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "chat.hpp"
#include "common/download.hpp"
#include "generate.hpp"
#include "timing.hpp"
#include "tokenizer.hpp"

namespace fs = std::filesystem;
namespace gm = gemmet;

namespace {

struct Options {
  std::vector<std::string> prompts;
  fs::path model;
  std::string shape;
  std::string device;
  std::string dtype;
  Generation generation;
  int bits = 0;
  bool batch_invariant = false;
  bool raw = false;
  bool json = false;
  bool time = false;
  bool time_prefill = false;
  int batch = 1;
  int context = 1024;
};

fs::path downloaded_model() {
  fs::path folder = cache_folder("SmolLM2-135M-Instruct");
  for (const char* name : {"config.json", "generation_config.json", "tokenizer.json",
                           "tokenizer_config.json", "model.safetensors"}) {
    if (!download("HuggingFaceTB/SmolLM2-135M-Instruct", name, folder / name)) {
      throw std::runtime_error("curl could not download the model; name its folder with --model");
    }
  }
  return folder;
}

std::vector<Tokens> encode(const Options& options, const Tokenizer& tokenizer) {
  const auto chat = options.raw ? std::nullopt : ChatFormat::read(options.model);
  std::vector<Tokens> prompts;
  prompts.reserve(options.prompts.size());
  for (const std::string& text : options.prompts) {
    prompts.push_back(chat ? tokenizer.encode(chat->ask(text)) : tokenizer.encode_document(text));
  }
  return prompts;
}

/// Keeps control characters, such as those of escape sequences, from the terminal.
void print(std::string text) {
  std::erase_if(text,
                [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
  std::cout << text << std::flush;
}

Model load(gm::Context& ctx, const Config& config, const Options& options) {
  const bool is_random = !options.shape.empty();
  gm::DType dtype =
      is_random || ctx.device() != gm::Device::cpu() ? gm::DType::bf16 : gm::DType::f32;
  for (const gm::DType named : {gm::DType::bf16, gm::DType::f16, gm::DType::f32}) {
    if (to_string(named) == options.dtype) dtype = named;
  }
  return {ctx,
          config,
          dtype,
          is_random ? random_weights(ctx, dtype) : stored_weights(ctx, options.model),
          {.bits = options.bits, .repeats = is_random}};
}

void answer(gm::Context& ctx, const Config& config, const Options& options) {
  std::optional<Tokenizer> tokenizer;
  if (options.shape.empty()) tokenizer.emplace(options.model / "tokenizer.json", config.vocabulary);
  const std::vector<Tokens> prompts = tokenizer
                                          ? encode(options, *tokenizer)
                                          : random_prompts(config, options.batch, options.context);
  const bool streams = tokenizer && !options.json;
  std::vector<Tokens> answers(prompts.size());
  std::vector<std::string> texts(prompts.size());
  const auto emit = [&](std::size_t sequence, Token token) {
    answers[sequence].push_back(token);
    if (tokenizer) texts[sequence] += tokenizer->decode(token);
    // The first answer streams, and the others follow it.
    if (streams && sequence == 0) print(take_characters(texts[0], false));
  };
  Speed speed;
  if (options.generation.max_tokens > 0) {
    speed = generate(ctx, load(ctx, config, options), prompts, options.generation, emit);
  }
  for (std::string& text : texts) {
    text = take_characters(text, true);
    if (streams) print((&text == texts.data() ? "" : "---\n") + text + '\n');
  }
  const nlohmann::json report{{"prompts", prompts}, {"answers", answers}, {"texts", texts}};
  if (!streams) std::cout << report << '\n';
  if (options.generation.max_tokens == 0) return;
  std::cerr << std::fixed << std::setprecision(1) << "Tokens a second: " << speed.prefill
            << " in the prefill, " << speed.decoding << " in decoding\n";
}

void run(Options options) {
  gm::Context ctx{
      options.device.empty() ? gm::devices().front() : gm::Device::parse(options.device),
      {.batch_invariant = options.batch_invariant}};
  if (options.shape.empty() && options.model.empty()) options.model = downloaded_model();
  const Config config =
      options.shape.empty() ? Config::read(options.model) : Config::of_shape(options.shape);
  if (options.time) {
    time_step(ctx, load(ctx, config, options), options.generation.sampling, options.batch,
              options.context);
  } else if (options.time_prefill) {
    time_prefill(ctx, load(ctx, config, options), options.batch, options.context);
  } else {
    answer(ctx, config, options);
  }
}

void add_options(CLI::App& app, Options& options) {
  Sampling& sampling = options.generation.sampling;
  app.option_defaults()->always_capture_default();
  auto* const model =
      app.add_option("--model", options.model, "A folder (else SmolLM2, downloaded)");
  app.add_option("--device", options.device, "cpu or cuda[:N] (by default the best)");
  app.add_option("--dtype", options.dtype, "By default bf16 on a GPU or with --shape, and else f32")
      ->check(CLI::IsMember({"bf16", "f16", "f32"}));
  app.add_option("--bits", options.bits, "Quantise every matrix but the embedding")
      ->check(CLI::IsMember({4, 8}));
  app.add_option("--max-tokens", options.generation.max_tokens, "Of an answer")
      ->check(CLI::Range(0, 1 << 24));
  app.add_option("--temperature", sampling.temperature, "0 is greedy")
      ->check(CLI::Range(0., 1000.));
  app.add_option("--top-k", sampling.top_k, "Sample among so many of the likeliest")
      ->check(CLI::Range(1, 1 << 24));
  app.add_option("--seed", sampling.seed, "Of the sampling");
  app.add_flag("--batch-invariant", options.batch_invariant, "Logits that depend on no batch");
  app.add_flag("--raw", options.raw, "Continue the text, with no chat format");
  app.add_flag("--json", options.json, "Print the tokens and the answers as JSON");
  app.add_option("--logits", options.generation.logits, "Write all logits to this file, in f32");
  app.add_option("--shape", options.shape, "Seeded random weights and prompts")
      ->check(CLI::IsMember({"1b", "8b"}))
      ->excludes(model);
  auto* const time = app.add_flag("--time", options.time, "Time a decoding step");
  app.add_flag("--time-prefill", options.time_prefill, "Time a prefill")->excludes(time);
  app.add_option("--batch", options.batch, "The sequences, when there are no prompts")
      ->check(CLI::Range(1, 1 << 12));
  app.add_option("--context", options.context, "The tokens of each")->check(CLI::Range(1, 1 << 17));
}

/// The arguments that are no options. As a positional list, CLI11 would split "[a, b]" in two.
std::vector<std::string> prompts_of(const CLI::App& app, const Options& options) {
  std::vector<std::string> prompts = app.remaining();
  const auto marker = std::ranges::find(prompts, "--");
  for (auto word = prompts.begin(); word != marker; ++word) {
    if (word->starts_with('-')) throw std::runtime_error(*word + " is no option: see --help");
  }
  if (marker != prompts.end()) prompts.erase(marker);
  if (options.shape.empty() && !options.time && !options.time_prefill) {
    if (!prompts.empty() && app.count("--batch") + app.count("--context") == 0) return prompts;
  } else if (prompts.empty()) {
    return prompts;
  }
  throw std::runtime_error(
      "give prompts, or else --shape, --time or --time-prefill, which take --batch and --context");
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app{"Answers the prompts among its arguments, as one batch, with a Llama."};
  add_options(app, options);
  app.allow_extras();
  CLI11_PARSE(app, argc, argv);
  options.prompts = prompts_of(app, options);
  run(options);
  if (!std::cout.flush()) throw std::runtime_error("standard output cannot be written");
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
