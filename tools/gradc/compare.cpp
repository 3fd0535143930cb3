// gradc compare
#include "numerics/compare.h"

#include <algorithm>
#include <map>

#include "graph_flags.h"
#include "model/table_file.h"
#include "output.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"

namespace gradc::cli {
namespace {

struct Row {
  std::string key;
  std::optional<numerics::Comparison> comparison;  // None when one side lacks the key.
  std::string message;
  bool passed = false;
};

// A tensor of nothing but infinities may be a mask, and an empty one may be right. Neither is enough by itself.
void judge(std::vector<Row>& rows) {
  const auto has_number = [](const Row& row) {
    return row.comparison && row.comparison->count > 0 && !row.comparison->has_no_number();
  };
  const bool any_number = std::ranges::any_of(rows, has_number);
  for (Row& row : rows) {
    if (!row.comparison || !row.comparison->passed()) continue;
    row.passed = has_number(row) || (any_number && row.comparison->nans == 0);
    if (!row.passed && row.comparison->nans == 0) {
      row.message = "nothing to compare: " + (row.comparison->count == 0 ? "no elements" : row.message);
    }
  }
}

class Compare : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> files = {{"A", &got_path_, "", "The results to check: a tensor file, or a folder of .npy"},
                                     {"B", &want_path_, "", "The results to hold them to"}};
    return files + tolerance_flags(tolerance_, "Relative tolerance (default: by dtype, 1e-4 for f32)") +
           std::vector<Flag>{{"--json", &json_, "", "Print the result as a JSON line"}} + header_.flags();
  }

  ExitStatus run() override {
    tolerance_.validate();
    std::vector<Row> rows = compare_files();
    judge(rows);
    const int64_t passed = std::ranges::count_if(rows, &Row::passed);
    write_output(json_ ? as_json(rows, passed).dump() + "\n" : as_text(rows, passed));
    return passed == std::ssize(rows) ? ExitStatus::Success : ExitStatus::Mismatch;
  }

 private:
  NamedTensors read(const std::string& path) const {
    const TensorFile file(path);
    return file.text() ? NamedTensors{{"", read_table({path}, "", {header_.value()}).values}} : file.read_all();
  }

  std::vector<Row> compare_files() const {
    NamedTensors got = read(got_path_);
    NamedTensors want = read(want_path_);
    if (got.empty() && want.empty()) fail("{} and {} hold no tensors", in_quotes(got_path_), in_quotes(want_path_));
    // A lone .npy has no name, and so stands for the other side's only tensor.
    if (got.size() == 1 && want.size() == 1 && (got[0].first.empty() || want[0].first.empty())) {
      got[0].first = want[0].first = got[0].first + want[0].first;
    }
    std::map<std::string, Tensor> unmatched(got.begin(), got.end());
    std::vector<Row> rows;
    for (const auto& [key, wanted] : want) {
      const auto found = unmatched.extract(key);
      if (found.empty()) {
        rows.push_back({key, {}, "missing from " + printable(got_path_)});
        continue;
      }
      const numerics::Comparison comparison = numerics::compare_at_scale(found.mapped(), wanted, tolerance_);
      rows.push_back({key, comparison, comparison.describe()});
    }
    for (const auto& extra : unmatched) rows.push_back({extra.first, {}, "missing from " + printable(want_path_)});
    return rows;
  }

  static std::string as_text(const std::vector<Row>& rows, int64_t passed) {
    std::vector<std::vector<std::string>> table;
    for (const Row& row : rows) {
      table.push_back({row.passed ? styled(Style::Green, "pass") : styled(Style::Red, "FAIL"), printable(row.key),
                       row.comparison ? format_type(row.comparison->got_dtype, row.comparison->got_shape) : "",
                       row.message});
    }
    return format_table(table) + fmt::format("{} passed, {} failed\n", passed, std::ssize(rows) - passed);
  }

  static Json as_json(const std::vector<Row>& rows, int64_t passed) {
    Json::Object tensors;
    for (const Row& row : rows) {
      Json& json = tensors.emplace_back(row.key, Json::Object{{"passed", row.passed}, {"message", row.message}}).second;
      if (!row.comparison) continue;
      json.set("elements", row.comparison->count);
      json.set("failures", row.comparison->failures);
      if (const std::optional<numerics::ElementError>& worst = row.comparison->worst) {
        const Shape index = numerics::unravel_index(worst->index, row.comparison->got_shape);
        json.set("worst", Json::Object{{"index", Json::Array(index.begin(), index.end())},
                                       {"got", numerics::number_json(row.comparison->got_dtype, worst->got)},
                                       {"want", numerics::number_json(row.comparison->want_dtype, worst->want)},
                                       {"ulps", worst->ulps}});
      }
    }
    return Json::Object{{"passed", passed}, {"failed", std::ssize(rows) - passed}, {"tensors", std::move(tensors)}};
  }

  HeaderFlags header_;
  std::string got_path_;
  std::string want_path_;
  numerics::GivenTolerance tolerance_;
  bool json_ = false;
};

}  // namespace

const CommandRow kCompare{
    "compare",
    make_command<Compare>,
    "Compare two --out paths or tensor files",
    {"gradc compare gpu.safetensors cpu.safetensors", "gradc compare results/y.npy torch_y.npy --rtol 1e-3"}};

}  // namespace gradc::cli
