#include "graph_flags.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "finetune/added_loss.h"
#include "finetune/saved_adapters.h"
#include "input_files.h"
#include "load/load.h"
#include "model/dimension_names.h"
#include "output.h"
#include "results.h"
#include "runtime/first_statistics.h"
#include "runtime/poison.h"
#include "runtime/saved_params.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

constexpr int kMostThreads = 1024;
constexpr double kMostMebibytes = 0x1p40;

Dims parse_dims(const std::vector<std::string>& assignments, const Model& model) {
  Dims dims;
  const std::set<std::string> known = assignments.empty() ? std::set<std::string>{} : dimension_names(model);
  for (const std::string& text : assignments) {
    const size_t equals = text.rfind('=');
    int64_t size = -1;
    const char* end = text.data() + text.size();
    if (equals == std::string::npos || std::from_chars(text.data() + equals + 1, end, size).ptr != end || size < 0) {
      fail("--dim takes NAME=N with a size of 0 or more, not {}", in_quotes(text));
    }
    const std::string name = text.substr(0, equals);
    if (!known.contains(name)) {
      fail("{}: there is no dimension {}{}", printable(model.path.string()), in_quotes(name),
           suggestion(name, {known.begin(), known.end()}));
    }
    if (dims.emplace(name, size).first->second != size) fail("--dim gives {} twice", in_quotes(name));
  }
  return dims;
}

std::string_view qualified_by(std::string_view flag) {
  if (flag == "--header" || flag == "--no-header") return "--input";
  return flag == "--partial-params" ? "--params" : flag;
}

}  // namespace

void show_note(const std::string& line) { write_note("gradc: " + line); }

std::vector<Flag> tolerance_flags(numerics::GivenTolerance& tolerance, const std::string& rtol_help,
                                  const std::string& atol_help) {
  return {{"--rtol", &tolerance.rtol, "X", rtol_help}, {"--atol", &tolerance.atol, "X", atol_help}};
}

std::vector<Flag> GraphFlags::flags(const std::vector<std::string_view>& omitted) {
  std::vector<Flag> all = {
      {"GRAPH", &graph, "", "The graph file, or an ONNX or GGUF model"},
      {"--device", &device, "NAME", "cpu, vulkan, vulkan:N or ref (default: a hardware GPU, else cpu)"},
      {"--input", &inputs, "NAME=FILE",
       "Give an input or a param. FILE:a,b picks columns, and FILE alone gives all its inputs"},
      {"--params", &params, "FILE",
       "Load params, state or adapters from a .safetensors, .npz or .gguf file, or an index of shards"},
      {"--partial-params", &partial_params, "", "Params that --params lacks keep the graph's values"},
      {"--loss", &loss, "OP:OUTPUT",
       "Add a loss on the input 'labels': cross_entropy, mse, huber or bce_with_logits. next_token needs no labels"},
      {"--dim", &dims, "NAME=N", "Bind a named dimension"},
      {"--seed", &seed, "N", "Seed the random tensors (default 0)"},
      {"--grad", &grad, "", "Compute the gradient of the loss for each param"},
      {"--dump", &dumps, "NAME", "A further output, or 'all'"},
      {"--training", &training, "", "Turn on dropout and batch statistics"},
      {"--matmul-precision", &matmul_precision, "MODE",
       "f32 (default), f16 to round the operands of products, or int8 to quantise what quantised weights multiply"},
      Flag{"--threads", &threads, "N", "CPU threads (default: one for each core)"}.between(0, kMostThreads),
      {"--limits", &limits, "PROFILE",
       "Behave as a weaker device: minimum, no-f64, no-subgroups, poor-tiles, avx-vnni, avx2, sse4 or portable"},
      Flag{"--memory", &memory, "MIB", "Keep the arena within this, by computing values again. No result changes"}
          .between(0, kMostMebibytes, "a number of MiB from 0 to 2^40"),
      {"--eager", &eager, "", "One launch for each op, with nothing recorded"},
      {"--no-fuse", &no_fuse, "", "A kernel for each primitive"},
      {"--no-reuse", &no_reuse, "", "A buffer for each value"},
      {"--poison", &poison, "", "Fill dead memory with NaN, and guard the edges of each value"},
      {"--stats", &stats, "", "Show launches, transfers and memory"},
      {"--trace", &trace, "", "Log each kernel and transfer to standard error"},
      {"--json", &json, "", "Print results as JSON lines"},
  };
  const std::vector<Flag> for_tables = header.flags();
  all.insert(std::ranges::find(all, "--params", &Flag::name), for_tables.begin(), for_tables.end());
  std::erase_if(all, [&](const Flag& flag) { return std::ranges::count(omitted, qualified_by(flag.name)) > 0; });
  return all;
}

std::vector<Flag> GraphFlags::only(const std::vector<std::string_view>& names) {
  std::vector<Flag> chosen = flags();
  std::erase_if(chosen, [&](const Flag& flag) { return std::ranges::count(names, qualified_by(flag.name)) == 0; });
  return chosen;
}

std::shared_ptr<DevicePool> GraphFlags::device_pool() const {
  auto pool = std::make_shared<DevicePool>(DeviceOptions{.threads = threads, .limits = limits});
  if (poison) pool->decorate = with_guards;
  pool->prefetch(device);
  return pool;
}

std::shared_ptr<const Case> GraphFlags::model() const {
  return std::make_shared<const Case>(model_with(params, [](Model&) {}));
}

Case GraphFlags::model_with(const std::vector<std::string>& adapter_files,
                            const std::function<void(Model&)>& edit) const {
  Case model = load_model(graph);
  SessionOptions options{.seed = seed, .dims = dimensions(model)};
  finetune::add_saved_adapters(model, adapter_files, options);
  within(printable(model.path.native()), [&] { edit(model); });
  if (loss.empty()) return model;
  load_params(params, model, true, options);
  within(printable(model.path.native()),
         [&] { within("--loss", [&] { finetune::add_loss(model, finetune::parse_added_loss(loss), options); }); });
  return model;
}

Dims GraphFlags::dimensions(const Model& model) const { return parse_dims(dims, model); }

SessionOptions GraphFlags::session_options(const Model& model) const {
  SessionOptions options = given_options(model);
  supply_first_statistics(model, options, show_note);
  return options;
}

SessionOptions GraphFlags::given_options(const Model& model, const NamedSpecs& given_otherwise) const {
  SessionOptions options{.device = device,
                         .seed = seed,
                         .dims = dimensions(model),
                         .supplied = parse_input_files("--input", inputs, model, given_otherwise)};
  options.tables.header = header.value();
  load_params(params, model, partial_params, options);
  if (trace) options.trace = write_note;
  options.print = [](const std::string& name, const Tensor& value) { write_note(format_tensor(name, value)); };
  return options;
}

Call GraphFlags::call() const {
  return {.dumps = dumps,
          .grad = grad,
          .training = training ? std::optional(true) : std::nullopt,
          .eager = eager,
          .options = {.fuse = !no_fuse,
                      .reuse = !no_reuse,
                      .matmul_precision = parse_matmul_precision(matmul_precision),
                      .poison = poison,
                      .memory = memory ? std::optional<int64_t>(*memory * compiler::kMebibyte) : std::nullopt}};
}

Session GraphFlags::open(Writing writing) const {
  std::shared_ptr<DevicePool> pool = device_pool();
  const std::shared_ptr<const Model> loaded = model();
  SessionOptions options = session_options(*loaded);
  options.writing = writing;
  return {loaded, std::move(pool), std::move(options)};
}

}  // namespace gradc::cli
