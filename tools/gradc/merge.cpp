// gradc merge
#include "finetune/merge.h"

#include "graph_flags.h"
#include "output.h"
#include "runtime/kept_files.h"
#include "runtime/saved_params.h"
#include "support/file_guard.h"
#include "tensor_io/tensor_file.h"

namespace gradc::cli {
namespace {

class Merge : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {{"--out", &out_, "FILE", "The .safetensors or .npz file to write"},
                                   {"--overwrite", &overwrite_, "", "Replace that file if it exists"}};
    return graph_.only({"GRAPH", "--params", "--dim", "--threads"}) + own;
  }

  ExitStatus run() override {
    if (out_.empty()) fail("merge needs --out, such as --out merged.safetensors");
    check_params_format("--out", out_);
    graph_.device = "cpu";
    const std::shared_ptr<const Model> model = graph_.model();
    if (!model->adapters) fail("there are no adapters to merge: give what train --lora saved with --params");
    SessionOptions options = graph_.given_options(*model);
    check_output("--out", out_);
    if (!overwrite_ && holds_something(out_))
      fail("--out would replace {}: name another file, or give --overwrite", in_quotes(out_));
    write_tensors(out_, finetune::merged_params(*model, graph_.device_pool(), options),
                  headings_metadata(options.tables.headings));
    write_note("saved " + printable(out_));
    return ExitStatus::Success;
  }

 private:
  GraphFlags graph_;
  std::string out_;
  bool overwrite_ = false;
};

}  // namespace

const CommandRow kMerge{"merge",
                        make_command<Merge>,
                        "Fold adapters into a model's params",
                        {"gradc merge model.gguf --params adapters.safetensors --out merged.safetensors"}};

}  // namespace gradc::cli
