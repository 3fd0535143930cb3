#include "report/page.h"

namespace gradc::report {
namespace {

std::string_view page_file(std::string_view name) {
  static const std::map<std::string_view, std::string_view> files = {
#include "report_files.inc"
  };
  return files.at(name);
}

}  // namespace

// In one pass, so that nothing put in is searched again.
std::string fill_page(std::string_view page, const std::map<std::string_view, std::string>& fields) {
  std::string filled;
  std::string_view rest = page_file(page);
  for (size_t open = 0; (open = rest.find("{{")) != std::string_view::npos;) {
    const size_t close = rest.find("}}", open);
    const std::string_view name = rest.substr(open + 2, close - open - 2);
    filled += rest.substr(0, open);
    filled += fields.contains(name) ? fields.at(name) : page_file(name);
    rest.remove_prefix(close + 2);
  }
  return filled += rest;
}

}  // namespace gradc::report
