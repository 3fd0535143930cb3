#include "command.h"

namespace gradc::cli {

std::string_view command_line_name(Option option) {
  switch (option) {
    case Option::Input: return "--input";
    case Option::Params: return "--params";
    case Option::PartialParams: return "--partial-params";
    case Option::Dim: return "--dim";
    case Option::Seed: return "--seed";
    case Option::Header: return "--header";
    case Option::NoHeader: return "--no-header";
    case Option::Device: return "--device";
    case Option::Limits: return "--limits";
    case Option::Eager: return "--eager";
    case Option::NoFuse: return "--no-fuse";
    case Option::Training: return "--training";
    case Option::Output: return "--output";
    case Option::Dump: return "--dump";
    case Option::Profile: return "--profile";
    case Option::Report: return "--report";
    case Option::LearningRate: return "--lr";
    case Option::Freeze: return "--freeze";
    case Option::BatchSize: return "--batch-size";
    case Option::Accumulate: return "--accumulate";
    case Option::DropLast: return "--drop-last";
    case Option::Validation: return "--validation";
    case Option::ValidationSplit: return "--validation-split";
    case Option::Monitor: return "--monitor";
    case Option::Checkpoint: return "--checkpoint";
    case Option::Update: return "--update";
    case Option::AllowNan: return "--allow-nan";
    case Option::Junit: return "--junit";
    case Option::Overwrite: return "--overwrite";
    case Option::FindNonFinite: return "gradc run --check-finite";
    case Option::ListOnnxOps: return "gradc ops --onnx";
    case Option::WriteBaseline: return "gradc bench --json";
  }
  return "";
}

}  // namespace gradc::cli
