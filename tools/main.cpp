#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.hpp"
#include "core/journal.hpp"
#include "lists/built_in.hpp"
#include "lists/list_reader.hpp"
#include "tune/store_title.hpp"

namespace gemmet::tools {
namespace {

struct CommandLine {
  std::optional<std::string> file;
  std::optional<std::string> device;
  std::optional<std::string> dtype;
  std::optional<std::string> layout;
  std::optional<std::string> store;
  std::optional<double> budget;
  bool tune = false;
  bool read_only = false;
  bool batch_invariant = false;
  bool explain = false;
  bool json = false;
};

int bench_or_tune(const CommandLine& line, bool only_tunes) {
  Overrides overrides;
  if (line.dtype) overrides.dtype = parse_dtype(*line.dtype);
  if (line.layout) overrides.channels_last = *line.layout == "nhwc";
  RunSettings settings{line.device ? Device::parse(*line.device) : devices().front(),
                       {.store = line.store},
                       line.json,
                       line.explain,
                       line.batch_invariant};
  if (line.tune || only_tunes) settings.tuning.enabled = true;
  if (line.budget) settings.tuning.budget = std::chrono::duration<double>{*line.budget};
  if (line.read_only) settings.tuning.read_only = true;
  if (only_tunes && detail::environment_flag("GEMMET_STORE_READ_ONLY").value_or(false)) {
    throw InvalidArgument("GEMMET_STORE_READ_ONLY: is set, and tune must write the store");
  }
  if (line.store == "") throw InvalidArgument("--store: needs a path");
  if (const auto store = line.store ? line.store : detail::environment_text("GEMMET_STORE")) {
    detail::refuse_if_no_store(*store);
  }
  // A store that is only read is expected to be there.
  if (!only_tunes && !line.tune && !detail::environment_flag("GEMMET_TUNE").value_or(false)) {
    settings.tuning.read_only = true;
  }
  const WorkloadList list =
      line.file ? read_list_file(*line.file, overrides) : built_in_list(settings.device, overrides);
  return only_tunes ? tune_command(list, settings) : bench_command(list, settings);
}

int run(int argc, char** argv) {
  CLI::App app{"Matrix products and neural-network primitives, on NVIDIA GPUs and the CPU",
               "gemmet"};
  app.set_version_flag("--version", GEMMET_VERSION);
  app.require_subcommand(1);
  CommandLine line;
  const auto add_command = [&](const char* name, const char* description) {
    CLI::App* const command = app.add_subcommand(name, description);
    command->add_flag("--json", line.json, "Print JSON alone");
    return command;
  };
  const std::string file_help = "A CSV list or a program's log, or - for standard input";
  CLI::App* const info =
      add_command("info", "Show the devices and libraries, and why any is missing");
  CLI::App* const problems =
      add_command("problems", "Show the distinct problems in a list or a log");
  problems->add_option("FILE", line.file, file_help)->required();
  CLI::App* const bench =
      add_command("bench", "Check each problem, and time it against the vendor's default");
  bench->add_option("FILE", line.file,
                    file_help + "; by default, layers of ResNet-50, GPT-2 and Llama");
  bench->add_flag("--tune", line.tune,
                  "Measure the candidates for each problem that the store lacks");
  bench->add_option("--store", line.store, "Take plans from this file, and with --tune add to it");
  bench->add_flag("--read-only", line.read_only, "Leave the store as it is");
  bench->add_flag("--batch-invariant", line.batch_invariant, "Take batch-invariant plans")
      ->excludes("--tune", "--store");
  CLI::App* const tune =
      add_command("tune", "Measure the candidates for each problem, and store the best");
  tune->add_option("FILE", line.file, file_help)->required();
  tune->add_option("--store", line.store, "The file to add to")
      ->envname("GEMMET_STORE")
      ->required();
  for (CLI::App* const command : {bench, tune}) {
    command->add_option("--device", line.device, "cpu, cuda[:N] or rocm[:N]; by default, the best");
    command->add_option("--dtype", line.dtype,
                        "Run every problem as f16, bf16, f32, f64, c64 or c128");
    command
        ->add_option("--layout", line.layout,
                     "Run every listed convolution and layer in this layout")
        ->check(CLI::IsMember({"nchw", "nhwc"}));
    command->add_option("--budget", line.budget, "Seconds of tuning a problem; by default, 1");
    command->add_flag("--explain", line.explain,
                      "Show every candidate, with its time or its refusal");
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? status_fine : status_bad_usage;
  }
  // The command's own calls must not land in the record that it is reading.
  unsetenv("GEMMET_RECORD");  // NOLINT(concurrency-mt-unsafe): nothing else reads it yet.
  if (info->parsed()) return info_command(line.json);
  if (problems->parsed()) {
    return problems_command(read_list_file(line.file.value_or("-"), {}), line.json);
  }
  return bench_or_tune(line, tune->parsed());
}

}  // namespace
}  // namespace gemmet::tools

int main(int argc, char** argv) {
  namespace tools = gemmet::tools;
  const auto report = [](const char* message, int status) {
    std::cerr << "gemmet: " << message << '\n';
    return status;
  };
  try {
    const int status = tools::run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      return report("cannot write to standard output", tools::status_failure);
    }
    return status;
  } catch (const gemmet::InvalidArgument& error) {
    return report(error.what(), tools::status_bad_usage);
  } catch (const std::exception& error) {
    return report(error.what(), tools::status_failure);
  }
}
