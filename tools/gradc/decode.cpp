// gradc decode
#include <algorithm>

#include "decode/decoder.h"
#include "graph_flags.h"
#include "output.h"
#include "results.h"
#include "runtime/software_device.h"
#include "support/files.h"
#include "support/text.h"
#include "token_files.h"

namespace gradc::cli {
namespace {

using decode::Token;

constexpr int64_t kDefaultTokenCount = 128;

// The rates of each run.
struct TokenRates {
  std::vector<double> rates;

  void add(int64_t tokens, double seconds) { rates.push_back(tokens > 0 ? static_cast<double>(tokens) / seconds : 0); }
  double median() {
    std::ranges::sort(rates);
    return (rates[rates.size() / 2] + rates[(rates.size() - 1) / 2]) / 2;
  }
};

class Decode : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        {"MODEL", &graph_.graph, "", "A GGUF file, an ONNX decoder, or a graph file of a language model"},
        {"--tokens", &tokens_, "ID,ID,...", "The prompt"},
        Flag{"--tokens-file", &tokens_file_, "FILE", "The prompt, as ids in a text file, or - for standard input"}
            .excludes("--tokens"),
        Flag{"--count", &count_, "N", "How many tokens to add (default 128, or as many as fit)"}.at_least(0),
        {"--stop", &stops_, "ID,ID,...", "Stop after any of these tokens"},
        Flag{"--temperature", &temperature_, "T", "Sample, with the logits divided by T. 0 is greedy"}.at_least(0),
        Flag{"--top-k", &top_k_, "K", "Sample from the K likeliest tokens. 0 keeps all"}.at_least(0),
        Flag{"--top-p", &top_p_, "P", "Sample from the fewest tokens that have this probability"}.between(0, 1),
        {"--seed", &graph_.seed, "N", "Seed the sampling and any random tensors (default 0)"},
        Flag{"--context", &context_, "N",
             "The most tokens to read (default: what the run needs, up to the model's own)"}
            .at_least(1),
        Flag{"--repeat", &repeats_, "N", "Decode N times, and give the median rates"}.at_least(1),
        {"--kernels", &kernels_, "", "Also time each kernel on the device, for a prompt batch and for a token"},
        {"--stats", &graph_.stats, "", "Show rates, launches, transfers and memory on standard error"},
        {"--json", &graph_.json, "", "Print one JSON line at the end, with the tokens, the rates and the totals"}};
    return own + graph_.only({"--device", "--params", "--dim", "--matmul-precision", "--threads", "--limits",
                              "--memory", "--no-fuse", "--no-reuse", "--trace"});
  }

  ExitStatus run() override {
    const std::vector<Token> prompt = read_prompt();
    const std::vector<Token> stops = parse_token_ids("--stop", join(stops_, ","));
    decode::Decoder decoder = open(std::ssize(prompt));
    for (const Token stop : stops) {
      if (stop < 0 || stop >= decoder.vocabulary())
        fail("--stop {} is out of range: the vocabulary has the ids 0 to {}", stop, decoder.vocabulary() - 1);
    }
    // A stop may come before the context is full.
    decoder.check(prompt, stops.empty() ? count_.value_or(1) : 1);
    const int64_t count = count_.value_or(std::min(kDefaultTokenCount, decoder.context() - std::ssize(prompt) + 1));
    try {
      generate(decoder, prompt, count, stops);
    } catch (const Error&) {
      if (!generated_.empty()) write_output(graph_.json ? as_json(decoder, {}).dump() + "\n" : "\n");
      throw;
    }
    if (!graph_.json) write_output("\n");
    repeat(decoder, prompt);
    const decode::KernelProfile profile = kernels_ && count > 0 ? decoder.profile() : decode::KernelProfile{};
    if (graph_.json) {
      write_output(as_json(decoder, profile).dump() + "\n");
      return ExitStatus::Success;
    }
    if (graph_.stats) write_note(stats_text(decoder));
    write_output(kernel_table("a batch of the prompt", profile.prompt) + kernel_table("a token", profile.token));
    return ExitStatus::Success;
  }

 private:
  std::vector<Token> read_prompt() const {
    if (!tokens_.empty()) return parse_token_ids("--tokens", tokens_);
    if (tokens_file_.empty()) fail("a prompt is needed: give --tokens ID,ID,... or --tokens-file FILE");
    const FileBytes file = map_file(tokens_file_ == "-" ? "/dev/stdin" : tokens_file_);
    return within(printable(tokens_file_), [&] { return parse_token_ids("--tokens-file", file.text()); });
  }

  decode::Decoder open(int64_t prompt_length) const {
    std::shared_ptr<DevicePool> devices = graph_.device_pool();
    const std::shared_ptr<const Model> model = graph_.model();
    const bool samples = top_k_ || top_p_;
    return {*model,
            std::move(devices),
            {.longest_prompt = prompt_length,
             .most_tokens = count_.value_or(kDefaultTokenCount),
             .context = context_,
             .sampling = {temperature_.value_or(samples ? 1 : 0), top_k_.value_or(0), top_p_.value_or(1)},
             .session = graph_.given_options(*model),
             .compile = graph_.call().options,
             .note = show_note}};
  }

  void generate(decode::Decoder& decoder, const std::vector<Token>& prompt, int64_t count,
                const std::vector<Token>& stops) {
    while (std::ssize(generated_) < count) {
      const Token token = generated_.empty() ? decoder.start(prompt) : decoder.next();
      if (!graph_.json) write_output(fmt::format("{}{}", generated_.empty() ? "" : ",", token));
      generated_.push_back(token);
      if (std::ranges::count(stops, token) > 0) return;
    }
  }

  void note_rates(const decode::Progress& progress) {
    prompt_rates_.add(progress.prompt_tokens, progress.prompt_seconds);
    token_rates_.add(progress.steps, progress.step_seconds);
  }

  void repeat(decode::Decoder& decoder, const std::vector<Token>& prompt) {
    for (int64_t run = 1; run < repeats_ && !generated_.empty(); ++run) {
      note_rates(decoder.progress());
      decoder.start(prompt);
      for (size_t i = 1; i < generated_.size(); ++i) decoder.next();
    }
  }

  Json as_json(const decode::Decoder& decoder, const decode::KernelProfile& profile) {
    note_rates(decoder.progress());
    const DeviceInfo& device = decoder.session().device().info();
    Json json = Json::Object{{"device", device.id},
                             {"tokens", Json::Array(generated_.begin(), generated_.end())},
                             {"prompt_tokens_per_second", prompt_rates_.median()},
                             {"tokens_per_second", token_rates_.median()},
                             {"stats", stats_json(decoder.stats())}};
    mark_software(json, device);
    if (kernels_)
      json.set("kernels",
               Json::Object{{"prompt", kernels_json(profile.prompt)}, {"token", kernels_json(profile.token)}});
    return json;
  }

  std::string stats_text(const decode::Decoder& decoder) {
    note_rates(decoder.progress());
    return fmt::format("{}{}prompt: {:.1f} tokens a second, decoding: {:.1f} tokens a second",
                       format_stats(decoder.stats()), software_line(decoder.session().device().info()),
                       prompt_rates_.median(), token_rates_.median());
  }

  static std::string kernel_table(std::string_view title, const std::vector<KernelTiming>& kernels) {
    if (kernels.empty()) return "";
    double total = 0;
    for (const KernelTiming& kernel : kernels) total += kernel.median_us;
    return fmt::format("\n{}: {}\n{}", styled(Style::Bold, title), format_microseconds(total), format_kernels(kernels));
  }

  GraphFlags graph_;
  std::string tokens_;
  std::string tokens_file_;
  std::optional<int64_t> count_;
  std::vector<std::string> stops_;
  std::optional<double> temperature_;
  std::optional<int64_t> top_k_;
  std::optional<double> top_p_;
  std::optional<int64_t> context_;
  int64_t repeats_ = 1;
  bool kernels_ = false;

  std::vector<Token> generated_;
  TokenRates prompt_rates_;
  TokenRates token_rates_;
};

}  // namespace

const CommandRow kDecode{"decode",
                         make_command<Decode>,
                         "Continue a sequence of token ids with a language model",
                         {"gradc decode model.gguf --tokens 1,2,3 --count 20",
                          "gradc decode model.onnx --tokens-file prompt.txt --temperature 0.8 --top-k 40 --stop 2",
                          "gradc decode model.gguf --tokens 1,2,3 --count 128 --repeat 5 --json"}};

}  // namespace gradc::cli
