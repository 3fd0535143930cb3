// A subcommand: its flags, its help and what it runs. CLI11 stays behind this class, in one file, because it is slow
// to compile.
#pragma once

#include <array>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "flag.h"
#include "output.h"

namespace gradc::cli {

class Command {
 public:
  virtual ~Command() = default;

  virtual std::vector<Flag> flags() = 0;  // Their targets are members of the command.
  virtual ExitStatus run() = 0;

  std::set<std::string> given;  // The flags on the command line.
};

template <class Kind>
std::unique_ptr<Command> make_command() {
  return std::make_unique<Kind>();
}

struct CommandRow {
  std::string name;
  std::unique_ptr<Command> (*make)();
  std::string summary;
  std::vector<std::string> examples;
};

// Each is in the file of its name. The list is in the order of --help.
extern const CommandRow kRun, kDiff, kTrain, kPredict, kDecode, kShrink, kGradcheck, kPlan, kTest, kBench, kTune,
    kCompare, kFuzz, kImport, kExport, kMerge, kDevices, kOps, kGenerate;
inline constexpr std::array kCommands = {&kRun,    &kDiff,  &kTrain,   &kPredict, &kDecode,  &kShrink, &kGradcheck,
                                         &kPlan,   &kTest,  &kBench,   &kTune,    &kCompare, &kFuzz,   &kImport,
                                         &kExport, &kMerge, &kDevices, &kOps,     &kGenerate};

// Fills the flags of the command that the arguments name, and returns it. Returns null after printing help or the
// version, and fails on bad usage.
std::unique_ptr<Command> parse_command_line(int argc, char** argv);

}  // namespace gradc::cli
